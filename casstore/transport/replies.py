"""This reads a file out of a web server's or a bucket's reply, whatever a CDN made of it."""

import math
import re
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, InvalidHeader

from . import timeouts
from .failures import Transient

SLOWEST = 1024
"""A reply counts as stalled if it brings fewer bytes a second than this, over `timeouts.READ`."""

_PIECE = 1 << 20


def range_header(start: int, stop: int | None) -> dict[str, str]:
    last = "" if stop is None else stop - 1
    return {"Range": f"bytes={start}-{last}"} if start or stop else {}


def retry_after(headers: Mapping[str, str], is_throttled: bool) -> float | None:
    """Return the pause that a server asks for, in seconds, or None if it asks for none."""
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(headers.get("retry-after", ""))
    return 0.0 if is_throttled else None


def pieces(
    reply: BaseHTTPResponse,
    start: int,
    stop: int | None,
    *,
    decode: bool = False,
    inspect: Callable[[bytes], object] = len,
) -> Generator[bytes, None, None]:
    """Yield a range of a file. The reply may hold more than that, or only its beginning.

    `inspect` is shown the start of the file, if the reply has that.
    """
    at, total, end = 0, 0.0, sys.maxsize if stop is None else stop
    if reply.status == 206:
        sent = re.match(r"bytes (\d+)-[-\d]+/(\d*)", reply.headers.get("Content-Range", ""))
        if not sent or (at := int(sent[1])) > start:
            raise Transient("it sent the wrong range")
        total = int(sent[2]) if sent[2] else math.inf
    for piece in arrivals(reply, decode):
        if not at:
            inspect(piece)
        if wanted := piece[max(0, start - at) : end - at]:
            yield wanted
        at += len(piece)
        # A connection is used again only if its reply was read to the end.
        if at > end or (at == end and reply.status != 206):
            return
    if at < min(end, total):
        raise Transient("it sent only a part of the range")


def arrivals(reply: BaseHTTPResponse, decode: bool) -> Iterator[bytes]:
    """Yield a body in large pieces, and before a cut is raised, all that came ahead of it."""
    while True:
        parts, size, began = [], 0, time.monotonic()
        try:
            while size < _PIECE // 4 and (part := reply.read1(_PIECE, decode_content=decode)):
                parts.append(part)
                size += len(part)
                if (seconds := time.monotonic() - began) > timeouts.READ:
                    if size < SLOWEST * seconds:
                        raise Transient(
                            f"it sent {size} bytes in {seconds:.0f} s", unreachable=True
                        )
                    break
        except HTTPError:
            if size >= SLOWEST * (time.monotonic() - began) and parts:
                yield b"".join(parts)
            raise
        if not parts:
            return
        yield b"".join(parts)
