"""An audit finds out whether the ref table can be trusted, without letting it crash the process."""

import os

from lmdb.verify import verify as walk_pages

from ...posix.interrupts import interruptibly
from . import journal
from .table import Table, damaged


def check_table(table: Table, timeout: float, *, locked: bool = False) -> None:
    """Raise `Corrupt` for a table whose pages are garbled, or that has lost commits.

    LMDB follows a garbled page into SIGBUS, so its pages are first walked in pure Python. That
    is too slow to do under the lock unless `locked` asks for it; a finding then counts only if
    no commit came in between. Each row's checksum is checked whenever it is read.
    """
    if locked:
        with table.lock.held(timeout, exclusive=False):
            problem = _page_problem(table.path)
    else:
        before = _meta_pages(table, timeout)
        problem = interruptibly(_page_problem, table.path)
        if problem and _meta_pages(table, timeout) != before:
            problem = None
    if problem:
        raise damaged(table.path, problem)
    with table.reading(timeout) as txn:
        if journal.committed_in(table.journal) > txn.version:
            raise damaged(table.path, "is older than its journal")


def _meta_pages(table: Table, timeout: float) -> bytes:
    """Return LMDB's first two pages, which change with every commit."""
    try:
        with table.lock.held(timeout, exclusive=False), open(table.path, "rb") as file:
            return file.read(2 * os.sysconf("SC_PAGE_SIZE"))
    except (FileNotFoundError, IsADirectoryError):
        return b""


def _page_problem(path: str) -> str | None:
    if not os.path.isfile(path):
        return "is missing"
    try:
        problems = walk_pages(path, subdir=False)
    except OSError:
        raise
    except Exception as error:  # whatever garbage makes of the walker, it is damage
        problems = [str(error)]
    return f"is damaged ({problems[0]})" if problems else None
