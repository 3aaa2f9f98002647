"""A program sees its own environment, and one that the tap cannot enter is never trusted."""

import os
import shutil

import pytest

from tests.support.needs import need, need_program, need_root

from .rig import FOLLOWED, NEVER_REUSED, SOURCES, gcc, run

GO = """
package main

import "syscall"

func main() {
    data := []byte{0}
    fd, _ := syscall.Open("data", syscall.O_RDONLY, 0)
    syscall.Read(fd, data)
    syscall.Exit(int(data[0]))
}
"""
WITH_LIBC = '//go:cgo_import_dynamic _ _ "libc.so.6"\n'


@pytest.mark.parametrize("preload", [None, "", "plugin.so"], ids=["none", "empty", "theirs"])
def test_programs_see_the_environment_that_they_would_have(project, preload):
    """A shell keeps no order among its variables."""
    body = """
        outputs = [
            subprocess.check_output(["env"], text=True),
            subprocess.check_output(["env"], text=True, close_fds=False, env={"B": "1", "A": ""}),
            subprocess.check_output(["env", "-i", "env"], text=True),
            subprocess.check_output(["env", "env", "LD_PRELOAD=", "env"], text=True),
            subprocess.check_output("env | sort", shell=True, text=True),
            subprocess.check_output(["bash", "-c", "env | sort"], text=True),
        ]
        os.system("env | sort > shown")
        return [each.splitlines() for each in (*outputs, Path("shown").read_text())]
    """
    variables = {} if preload is None else {"LD_PRELOAD": preload and f"{project.tools}/{preload}"}
    steps = """
        for name in os.environ.keys() - {"PATH", "LD_PRELOAD"}:
            del os.environ[name]
        calls.append(["built", body()])
        call()
    """
    plain, tapped = project.run(body, steps, **variables).calls
    assert plain[1][1] == ["B=1", "A="]
    assert tapped == plain


def assert_is_unseen(project, program, why):
    run = project.run(f"return subprocess.run(['{program}', 'data']).returncode")
    assert run.calls == NEVER_REUSED
    assert f"it runs {program.name}, which {why}" in run.log
    assert "unseen:programs" in run.log
    assert "ld.so" not in run.log


def test_a_static_program_is_unseen(project, tmp_path):
    assert_is_unseen(project, gcc(tmp_path / "it", SOURCES / "peek.c", "-static"), "is static")


def test_a_static_launcher_of_its_namesake_is_unseen(project, tmp_path):
    (real := tmp_path / "real/it").parent.mkdir()
    shutil.copy(project.tools / "peek", real)
    (tmp_path / "shim.c").write_text(
        "#include <unistd.h>\n"
        f'int main(int count, char **words) {{ return execv("{real}", words + 0 * count); }}'
    )
    assert_is_unseen(project, gcc(tmp_path / "it", tmp_path / "shim.c", "-static"), "is static")


def test_a_setuid_program_is_unseen(project, tmp_path):
    need_root()
    need(not os.statvfs(tmp_path).f_flag & os.ST_NOSUID, "needs a folder that honours setuid")
    shutil.copy(project.tools / "peek", program := tmp_path / "it")
    os.chown(program, 65534, -1)
    program.chmod(0o4755)
    project.folder.chmod(0o755)
    (project.folder / "data").chmod(0o644)
    assert_is_unseen(project, program, "is static or setuid")


def test_a_go_program_is_unseen(project, tmp_path):
    """One test has both kinds, since most of its time goes into compiling Go's runtime."""
    go = need_program("go")
    settings = {
        "GOPROXY": "off",
        "GOTOOLCHAIN": "local",
        "CGO_ENABLED": "0",
        "GOCACHE": str(tmp_path / "cache"),
        "XDG_CONFIG_HOME": str(tmp_path / "settings"),
    }
    run(go, "telemetry", "off", **settings)
    for name, extra, why in (("static", "", "is static"), ("dynamic", WITH_LIBC, "avoids libc")):
        (tmp_path / f"{name}.go").write_text(GO + extra)
        run(go, "build", "-gcflags=all=-N -l", f"{name}.go", cwd=tmp_path, **settings)
        (project.folder / "data").write_text("A")
        assert_is_unseen(project, tmp_path / name, why)


def test_a_program_at_a_fixed_address_is_followed(project, tmp_path):
    """There, a function's address is that of the program's own entry for it."""
    (tmp_path / "address.c").write_text("#include <stdio.h>\nvoid *it(void) { return fopen; }")
    flags = "-fno-pie", "-no-pie", tmp_path / "address.c"
    program = gcc(tmp_path / "it", SOURCES / "peek.c", *flags)
    assert project.run(f"return subprocess.run(['{program}', 'data']).returncode").calls == FOLLOWED


def test_a_sanitized_program_is_followed(project, tmp_path):
    program = gcc(tmp_path / "it", SOURCES / "peek.c", "-fsanitize=address")
    body = f"return subprocess.run(['setarch', '-R', '{program}', 'data']).returncode"
    assert project.run(body, ASAN_OPTIONS="detect_leaks=0").calls == FOLLOWED
