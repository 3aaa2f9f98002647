"""The tap follows the libraries that load, and leaves the loader and other preloads as they are."""

import pytest

from .rig import FOLLOWED, SOURCES, gcc


@pytest.mark.parametrize(
    "flags",
    ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro", "-fno-plt", "-O2 -D_FORTIFY_SOURCE=2"],
)
@pytest.mark.parametrize("first", ["", "body()"], ids=["in the build", "before it"])
def test_a_library_is_followed_however_it_was_linked(project, tmp_path, flags, first):
    library = gcc(tmp_path / "it.so", SOURCES / "plugin.c", "-shared", "-fPIC", *flags.split())
    body = f"return ctypes.CDLL('{library}').peek(b'data')"
    assert project.run(body, first=first).calls == FOLLOWED


def test_a_library_that_takes_the_place_of_a_closed_one_is_followed(project):
    body = """
        import _ctypes
        closed = ctypes.CDLL(TOOLS + "/copy0.so")
        closed.peek(b"/dev/null")
        _ctypes.dlclose(closed._handle)
        return ctypes.CDLL(TOOLS + "/copy1.so").peek(b"data")
    """
    assert project.run(body).calls == FOLLOWED


def test_the_loader_searches_from_the_caller(project):
    body = """
        host = ctypes.CDLL(TOOLS + "/host.so")
        assert host.finds_the_next() and host.finds_itself()
        return host.peek_through(b"libprivate.so", b"data")
    """
    assert project.run(body).calls == FOLLOWED


@pytest.mark.parametrize(
    "body",
    [
        "return Path('data').read_bytes()[0]",
        "return ctypes.CDLL(TOOLS + '/ways.so').by_open()",
        "return int(subprocess.check_output(['ways', 'by_open']))",
        "return os.waitstatus_to_exitcode(os.system('exit $(ways by_open)'))",
    ],
    ids=["python", "library", "program", "shell"],
)
def test_another_preload_gets_each_call_once(project, body):
    steps = "call(); call(); os.replace('next', 'data'); call()"
    (project.folder / "next").write_text("Bee")
    marked = f"os.write(2, b'<<')\ntry:\n    {body}\nfinally:\n    os.write(2, b'>>')"
    run = project.run(marked, steps, LD_PRELOAD=str(project.tools / "wrapper.so"))
    assert run.calls == FOLLOWED
    during = [each.partition(">>")[0] for each in run.log.split("<<")[1:]]
    assert [each.count("WRAPPED") for each in during] == [1, 1]


def test_another_preload_works_when_its_variable_is_gone(project):
    body = "return ctypes.CDLL(TOOLS + '/ways.so').by_openat()"
    first = "del os.environ['LD_PRELOAD']"
    run = project.run(body, first=first, LD_PRELOAD=str(project.tools / "wrapper.so"))
    assert run.calls == FOLLOWED


def test_a_preload_that_wraps_nothing_is_followed(project):
    """People preload libstdc++, which opens the files of all C++ streams."""
    body = "return ctypes.CDLL(TOOLS + '/plugin.so').peek(b'data')"
    assert project.run(body, LD_PRELOAD=str(project.tools / "plugin.so")).calls == FOLLOWED
