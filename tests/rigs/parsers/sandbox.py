"""A small project, full of traps, for untrusted lists of facts to ask about."""

import os

from ..edits.table import library
from ..edits.trial import write

DECOYS = ("decoy_library", "colorsys")
"""An installed library and a part of Python that nothing imports, unless a list of facts does."""
UNIMPORTED = (*DECOYS, "spare", "broken", "package")

FILES = {
    "project/sandboxed.py": "LIMIT = 1\ndef read(): return open('vocab.txt').read()",
    "project/spare.py": "import os\nLIMIT = 2\nclass Cleaner:\n    def apply(self): return os.sep",
    "project/broken.py": "raise SystemExit('it cannot be imported')",
    "project/package/__init__.py": "",
    "project/package/inner.py": "def deep(): return 1",
    "project/vocab.txt": "a b",
    "project/corpus/0.txt": "zero",
    "project/corpus/[odd]/1.txt": "one",
    **{name.removeprefix("../"): text for name, text in library(DECOYS[0], "1.0", 2).items()},
}


def create(folder):
    """Write `project` and `site`, which stands for site-packages. Opening a FIFO would hang."""
    write(folder, FILES)
    os.mkfifo(folder / "project/corpus/fifo")
    os.symlink("corpus/fifo", folder / "project/link")
    os.symlink("loop", folder / "project/loop")
    os.symlink("nowhere", folder / "project/corpus/dangling")
