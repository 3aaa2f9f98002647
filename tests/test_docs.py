"""Runs each page's fenced code, in an empty folder.

A `text` block has lines that the shell block before it prints. In it, `...` stands for anything.
The code of each release's pages is frozen in `compatibility/`, and runs too where it differs.
Its folder holds `texts/`, which the pages of 0.2.0 take for granted.
"""

import inspect
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import casstore
from casstore.config.settings import read_file
from tests.compatibility.releases import RELEASES

PROJECT = Path(__file__).parent.parent


def pages_in(folder):
    return [folder / "README.md", *sorted(folder.glob("docs/**/*.md"))]


PAGES = pages_in(PROJECT)


def name_of(page):
    return str(page.relative_to(PROJECT))


def is_for_a_framework(page):
    """Such code needs its framework, so `make test-integrations` runs it."""
    return page.parent.name == "integrations"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.S | re.M)


def pages_with_code():
    """Of pages whose code is the same, only the first is run."""
    frozen = [page for each in RELEASES for page in pages_in(each)]
    pages = [page for page in PAGES + frozen if blocks(page) and not is_for_a_framework(page)]
    by_code = {tuple(blocks(page)): page for page in reversed(pages)}
    return sorted(by_code.values())


@pytest.mark.parametrize("page", pages_with_code(), ids=name_of)
def test_the_code_on_a_page_runs(page, tmp_path):
    if page not in PAGES:
        (tmp_path / "texts").mkdir()
        (tmp_path / "texts/a.txt").write_text(PAGES[0].read_text())
    (tmp_path / "srun").write_text('#!/bin/sh\n"$@" & "$@" && wait $!\n')  # two tasks
    (tmp_path / "srun").chmod(0o755)
    environment = {
        **os.environ,
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CASSTORE_DIR": str(tmp_path / "default"),
        "TEAM": str(tmp_path / "team"),
    }
    code = {
        kind: [text for each, text in blocks(page) if each == kind]
        for kind in ("python", "sh", "text", "toml")
    }
    assert sum(map(len, code.values())) == len(blocks(page))
    (tmp_path / "page.py").write_text("\n".join(code["python"]))
    nodes = itertools.count()

    def run(*command):
        environment["NODE_DISK"] = str(tmp_path / f"node{next(nodes)}")
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed = run(sys.executable, "page.py")
    for kind, text in blocks(page):
        if kind == "sh":
            printed = run("sh", "-ec", text)
        for line in text.splitlines() if kind == "text" else ():
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert len(re.findall(f"^{pattern}$", printed, re.M)) == 1, printed
    for text in code["toml"]:
        (tmp_path / "config.toml").write_text(text)
        assert read_file(str(tmp_path / "config.toml"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_code_for_the_frameworks_still_stands_in_the_examples(release):
    """It needs the frameworks, and `make test-integrations` runs those examples."""

    def stripped(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    examples = [stripped(path.read_text()) for path in PROJECT.glob("examples/integrations/*.py")]
    pages = filter(is_for_a_framework, pages_in(release))
    code = [text for page in pages for _, text in blocks(page)]
    assert code
    assert [text for text in code if not any(stripped(text) in each for each in examples)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            prose = re.sub(r"^```.*?^```$", "", path.read_text(), flags=re.S | re.M)
            headings = re.findall(r"^#+ (.*)", prose, re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text())
    assert [page for page in map(name_of, PAGES[1:]) if page not in linked] == []


def test_the_settings_name_every_argument_of_a_store():
    settings = (PROJECT / "docs/reference/settings.md").read_text()
    arguments = inspect.signature(casstore.Store).parameters
    assert [name for name in arguments if f"`{name}`" not in settings] == []


def test_the_reference_names_every_method_of_a_store():
    reference = (PROJECT / "docs/reference/api.md").read_text()
    methods = [
        name for name, value in vars(casstore.Store).items() if callable(value) and name[0] != "_"
    ]
    assert [name for name in methods if f"`{name}" not in reference] == []
