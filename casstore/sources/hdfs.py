"""These functions make up for what fsspec's WebHDFS client leaves unchecked."""

from typing import Any

from ..posix.backoff import Backoff

_ATTEMPTS = 4  # the name node picks a data node anew for each


def client_in(fs: Any) -> Any:
    """Return the WebHDFS client that a filesystem is or wraps, if any, made safe to read with.

    By itself it returns a data node's error page as a part of the file.
    """
    while fs is not None and not type(fs).__module__.endswith(".webhdfs"):
        fs = getattr(fs, "fs", None)
    if fs is not None:
        fs.session.hooks["response"].append(_refuse_error_page)
    return fs


def _refuse_error_page(reply: Any, **_: object) -> None:
    if "op=OPEN" in reply.url:
        reply.raise_for_status()


def read(file: Any, size: int) -> bytes:
    """Read on in a file, and try other data nodes if one fails."""
    backoff = Backoff(0.05, 1.0, growth=3)
    while True:
        try:
            return bytes(file.read(size))
        except OSError:  # as are all the errors of `requests`
            if backoff.pauses + 1 >= _ATTEMPTS:
                raise
        backoff.pause()


def is_under_construction(client: Any, path: str, size: int) -> bool:
    """Say whether a file serves more bytes than it lists. fsspec's files stop at the listed size.

    Hadoop refuses an offset at that size, so this starts a byte before it.
    """
    offset = max(0, size - 1)
    reply = client._call("OPEN", path=path, offset=offset, length=2, redirect=False)
    if node := reply.headers.get("Location"):
        reply = client.session.get(client._apply_proxy(node))
    return offset + len(reply.content) > size
