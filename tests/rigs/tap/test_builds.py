"""The tap compiles cleanly, works whatever the user's flags and folder, and may be absent."""

import pytest

from tests.support.needs import need_program

from .rig import FOLLOWED, NEVER_REUSED, SOURCES, compile_the_tap, copy_the_package, gcc, run

STRICT = "-Wall", "-Wextra", "-Werror"
FLAGS = {
    "debug": "-O0 -g -fno-optimize-sibling-calls -fstack-protector-all",
    "hardened": "-O2 -D_FORTIFY_SOURCE=3 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Wformat=2 -flto",
    "conda": "-O2 -D_FORTIFY_SOURCE=2 -DNDEBUG -fno-plt -ftree-vectorize -ffunction-sections"
    " -fstack-protector-strong -Wl,--as-needed,-z,relro,-z,now,--gc-sections",
}
WHERE = "print(casstore.__file__)"
ALL_AT_ONCE = """
    host = ctypes.CDLL(TOOLS + "/host.so")
    assert host.finds_the_next() and host.finds_itself()
    return os.waitstatus_to_exitcode(os.system("exit $(ways by_vfork)"))
"""


@pytest.mark.parametrize("flags", FLAGS.values(), ids=FLAGS)
def test_it_works_with_the_flags_of_the_user(project, tmp_path, flags):
    compile_the_tap(copy_the_package(tmp_path / "site"), [*STRICT, *flags.split()])
    run = project.run(ALL_AT_ONCE, first=WHERE, PYTHONPATH=str(tmp_path / "site"))
    assert run.output.startswith(str(tmp_path))
    assert run.calls == FOLLOWED


def test_it_compiles_without_optimising(tmp_path):
    assert compile_the_tap(tmp_path / "tap.so", STRICT, ["-O0"]).exists()


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_each_event_is_taken_whole_or_counted_as_lost(tmp_path, sanitizer):
    """The sanitizers cannot cope with the address randomisation of some kernels."""
    flags = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g"
    library = compile_the_tap(tmp_path / "tap.so", after=[*flags, "-O1"])
    hammer = gcc(tmp_path / "hammer", SOURCES / "hammer.c", library, *flags)
    plain = gcc(tmp_path / "plain.so", SOURCES / "plugin.c", "-shared", "-fPIC")
    done = run(need_program("setarch"), "-R", hammer, plain, ASAN_OPTIONS="detect_leaks=0")
    made, whole, lost = map(int, done.stdout.split())
    assert done.stderr == ""
    assert whole > 0
    assert whole + lost == made


@pytest.mark.parametrize("name", ["my site", "it's:here"])
def test_it_is_handed_on_from_a_folder_that_ld_preload_cannot_name(project, tmp_path, name):
    copy_the_package(tmp_path / name)
    (project.folder / "sitecustomize.py").write_text(
        f"import sys; sys.path.insert(0, {str(tmp_path / name)!r})"
    )
    run = project.run(ALL_AT_ONCE, first=WHERE, PYTHONPATH=str(project.folder))
    assert run.output.startswith(str(tmp_path / name))
    assert run.calls == FOLLOWED


@pytest.fixture(scope="module")
def without_the_tap(tmp_path_factory):
    copy_the_package(folder := tmp_path_factory.mktemp("site")).unlink(missing_ok=True)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    "body",
    [
        "return Path('data').read_bytes()[0]",
        "import numpy; return int(numpy.frombuffer(Path('data').read_bytes(), 'u1')[0])",
    ],
    ids=["python", "numpy"],
)
def test_without_it_a_read_by_python_is_seen(project, without_the_tap, body):
    assert project.run(body, **without_the_tap).calls == FOLLOWED


@pytest.mark.parametrize("body", ["os.path.exists('in/new')", "bool(os.listdir('in'))"])
def test_without_it_a_look_by_python_is_seen(project, without_the_tap, body):
    (project.folder / "in").mkdir()
    steps = "call(); call(); Path('in/new').touch(); call()"
    calls = project.run(f"return {body}", steps, **without_the_tap).calls
    assert calls == [["built", False], ["hit", False], ["built", True]]


def test_without_it_an_output_is_seen(project, without_the_tap):
    steps = "call(); call(); os.unlink('out'); call(); print(Path('out').read_text())"
    run = project.run("return Path('out').write_text('made')", steps, **without_the_tap)
    assert run.calls[:2] == [["built", 4], ["hit", 4]]
    assert run.output == "made\n"


@pytest.mark.parametrize(
    "body",
    [
        "return subprocess.run(['peek', 'data']).returncode",
        "return ctypes.CDLL(TOOLS + '/plugin.so').peek(b'data')",
        "import pyarrow; return pyarrow.OSFile('data').read(1)[0]",
    ],
    ids=["program", "ctypes", "extension"],
)
def test_without_it_native_code_is_unseen(project, without_the_tap, body):
    run = project.run(body, **without_the_tap)
    assert run.calls == NEVER_REUSED
    assert "unseen:native" in run.log
