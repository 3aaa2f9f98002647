"""Keeps what libraries log on our behalf out of the log, as it has keys, tokens and signed URLs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

_LIBRARIES = {"urllib3", "botocore", "google", "azure", "msal"}
_is_quiet = ContextVar("casstore_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop the libraries' records from this thread. The program's own use of them is logged."""
    _add_filters(len(logging.root.manager.loggerDict))
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@lru_cache(maxsize=1)
def _add_filters(loggers: int) -> None:
    """A logger's filter does not cover its children, so this runs again when there are more."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _LIBRARIES:
            logging.getLogger(name).addFilter(_may_be_logged)


def _may_be_logged(record: logging.LogRecord) -> bool:
    return not _is_quiet.get()
