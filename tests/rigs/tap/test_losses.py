"""A build whose events were lost is not reused, and the builds after it are not affected."""

import pytest

from .rig import A, B

STEPS = """
    Path("trouble").touch()
    call()
    call()
    Path("trouble").unlink()
    call()
    call()
    Path("data").write_text("Bee")
    call()
"""
SMALL_LOG = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
TROUBLES = {
    "a full log": """
        subprocess.run(["sh", "-c", "for n in $(seq 20000); do test -e /dev/$n; done; :"])
    """,
    "a writer killed in mid-record": """
        killed = subprocess.run(["peek", "/fatal"], env={
            "PATH": TOOLS, "LD_PRELOAD": TOOLS + "/killer.so"
        })
        assert killed.returncode == -9
    """,
}


@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=TROUBLES)
def test_a_loss_makes_only_its_own_build_unseen(project, trouble):
    body = f"""
    if os.path.exists("trouble"):{trouble}
    return subprocess.run(["peek", "data"]).returncode
    """
    run = project.run(body, STEPS, first=SMALL_LOG)
    assert run.calls == [["built", A], ["built", A], ["built", A], ["hit", A], ["built", B]]
    (warning, *_) = (each for each in run.log.splitlines() if each.startswith("WARNING"))
    assert "more than could be recorded" in warning
    assert "unseen:native" in warning


def test_a_small_log_holds_any_number_of_events_from_python(project):
    body = """
        for number in range(20000):
            os.path.exists(f"/dev/{number}")
        return Path("data").read_bytes()[0]
    """
    assert project.run(body, "call(); call()", first=SMALL_LOG).calls == [["built", A], ["hit", A]]
