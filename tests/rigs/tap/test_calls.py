"""The tap sees a read however it is made, and changes nothing about the calls."""

import pytest

from .rig import FOLLOWED, STEPS, A, B, run

WAYS = (
    *("open", "openat", "number", "default_symbol", "fork", "grandchild", "vfork"),
    *("execve", "execveat", "execvp", "execl", "execlp", "execle", "empty_environment"),
    *("closing_all", "closing_all_and_exec", "posix_spawn", "spawn_action", "system", "popen"),
    *("signal_handler", "small_stack", "forks_among_lookups", "a_slow_load"),
)
PLACES = {
    "library": "return ctypes.CDLL(TOOLS + '/ways.so').{}()",
    "program": "return int(subprocess.check_output(['ways', '{}']).split()[-1])",
}
everywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@everywhere
@pytest.mark.parametrize("way", WAYS)
def test_a_read_is_seen(project, place, way):
    assert project.run(place.format(f"by_{way}")).calls == FOLLOWED


@everywhere
@pytest.mark.parametrize(("way", "count"), [("sum_in_64_threads", 64), ("sum_in_8_libraries", 8)])
def test_the_read_of_each_thread_is_seen(project, place, way, count):
    for number in range(count):
        (project.folder / f"part{number}").write_text("A")
    steps = f"""
        call()
        call()
        for number in range({count}):
            Path(f"part{{number}}").write_text("Bee")
            call()
    """
    after_each_change = [["built", A * count + (B - A) * (each + 1)] for each in range(count)]
    calls = project.run(place.format(way), steps).calls
    assert calls == [["built", A * count], ["hit", A * count], *after_each_change]


@pytest.mark.parametrize(
    ("way", "sample"),
    [
        ("show_errno", 'link("dangling", "twin"): done, Numerical argument out of domain'),
        ("show_bad_pointers", "chdir(bad): failed, Bad address"),
    ],
    ids=["errno", "bad pointers"],
)
def test_calls_end_as_they_do_without_the_tap(project, way, sample):
    """In a build, in its program, and after it, when the library is still patched."""
    plain = run(project.tools / "ways", way, cwd=project.folder).stdout.splitlines()
    assert sample in plain
    body = f"""
        print(ctypes.CDLL(TOOLS + "/ways.so").{way}(), flush=True)
        subprocess.run(["ways", "{way}"], check=True)
    """
    assert project.run(body, "call(); body()").output.splitlines() == plain * 4


@pytest.mark.parametrize("way", ["open", "openat"])
def test_a_read_in_a_deep_folder_is_seen(project, way):
    first = "os.makedirs(deep := '/'.join(['a' * 200] * 6)); os.chdir(deep)"
    steps = "Path('data').write_text('A')" + STEPS
    assert project.run(PLACES["library"].format(f"by_{way}"), steps, first=first).calls == FOLLOWED


@pytest.mark.parametrize("start", ["", "/"], ids=["relative", "absolute"])
def test_a_name_too_long_for_any_file_is_no_loss(project, start):
    body = f"""
        ctypes.CDLL(TOOLS + "/plugin.so").peek(b"{start}" + b"a" * 100_000)
        return Path("data").read_bytes()[0]
    """
    assert project.run(body).calls == FOLLOWED
