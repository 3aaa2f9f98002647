"""What holds for every integration: its imports, its version check and its docs."""

import ast
import re
import subprocess
import sys
import textwrap
from importlib import metadata

import pytest

import casstore
from casstore.integrations._versions import OVERRIDE, require

from .kit import ROOT

SOURCES = sorted((ROOT / "casstore/integrations").rglob("*.py"))
DOCS = ROOT / "docs/guides/integrations"
PAGES = sorted(set(DOCS.glob("*.md")) - {DOCS / "README.md"})
SUITES = "".join(path.read_text() for path in (ROOT / "tests/integrations").glob("test_*.py"))


def test_casstore_and_the_file_tools_import_no_framework():
    code = """
        import sys, casstore, casstore_cli.megatron
        import casstore.integrations.megatron, casstore.integrations.sidecar
        print(*{"megatron", "litdata", "nemo_gym", "ray", "torch", "datasets"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)]) == b"\n"


def test_integrations_use_only_the_public_api():
    used = set()
    for path in SOURCES:
        depth = len(path.relative_to(ROOT / "casstore/integrations").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= depth, path
                assert not (node.module or "").startswith("casstore"), path
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "casstore":
                used.add(node.attr)
    assert {"Store", "Mirror"} < used <= set(casstore.__all__)


@pytest.fixture
def framework(tmp_path, monkeypatch):
    def check(source):
        (tmp_path / "framework.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        try:
            require("framework", extra="frame", at_least="0.16", below="0.22")
        finally:
            sys.modules.pop("framework", None)

    return check


@pytest.mark.parametrize("version", ["0.9.0", "0.15.3", "0.22.0rc1", "1.0", "unknown"])
def test_an_unsupported_version_is_refused_with_the_way_out(framework, monkeypatch, version):
    with pytest.raises(ImportError, match=f"0.16 to below 0.22, but found {version};.*{OVERRIDE}"):
        framework(f"__version__ = {version!r}")
    monkeypatch.setenv(OVERRIDE, "1")
    framework(f"__version__ = {version!r}")


def test_a_missing_framework_names_the_extra_and_a_broken_one_its_own_fault(framework):
    with pytest.raises(ModuleNotFoundError, match="its `frame` extra"):
        require("absent.core", extra="frame", at_least="1", below="2")
    with pytest.raises(ModuleNotFoundError, match="No module named 'absent_dependency'"):
        framework("import absent_dependency")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_is_cut_from_an_example_that_a_test_runs(page):
    def unindented(code):
        return "".join(f"\n{line.strip()}" for line in code.splitlines()) + "\n"

    examples = re.findall(r"\(\.\./\.\./\.\./examples/integrations/(.+?)\)", page.read_text())
    assert all(re.search(rf'run_example\(\s*"{example}"', SUITES) for example in examples)
    source = unindented("".join((ROOT / "examples/integrations" / e).read_text() for e in examples))
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    assert [block for block in blocks if unindented(block) not in source] == []


def test_the_docs_name_the_versions_that_are_tested():
    rows = (DOCS / "README.md").read_text().splitlines()
    for extra, package in {
        "megatron": "megatron-core",
        "huggingface": "datasets",
        **{name: name for name in ("litdata", "nemo-gym", "ray", "torch")},
    }.items():
        (row,) = (row for row in rows if f"| `{extra}` |" in row)
        assert row.endswith(f" {metadata.version(package)} |")
