"""A frame is some bytes as a pack holds them: compressed, where that pays.

Its first byte is a *width*. After a 0 come the bytes as they are. After any other comes one zstd
frame of the bytes, *shuffled*: taken as items of that width, with the first byte of every item
first. Wide numbers have bytes that are nearly all equal, which shuffling brings together.
"""

from collections.abc import Sequence

import numpy as np
import zstandard

from .cutting import SMALLEST, Buffer

# A chunk is compressed with no help from its neighbours. On 16-bit tokens, level 6 is 7% smaller
# than level 3 and a third as fast, and makes up for that. Trials and small objects take level 3.
_QUICK, _THOROUGH = 3, 6
_PAYS = 0.95  # a frame that saves less is not worth each reader's time


class Encoder:
    """An encoder belongs to one thread."""

    def __init__(self, level: int = _THOROUGH) -> None:
        self._for_small = zstandard.ZstdCompressor(_QUICK)
        self._for_large = zstandard.ZstdCompressor(level)

    def parts(self, data: Buffer, width: int) -> tuple[bytes, Buffer]:
        """Return a frame in two parts, to spare a copy. It adds at most one byte to `data`."""
        if width and len(packed := self._compress(data, width)) < _PAYS * len(data):
            return bytes([width]), packed
        return b"\0", data

    def best_width(self, data: Buffer, item_width: int | None) -> int:
        """Try which width suits these bytes, and so probably those that follow them."""
        if len(data) < SMALLEST:  # trying would cost more than a wrong guess
            return 1
        widths: Sequence[int] = (1, 2, 4, 8) if item_width is None else (1, min(item_width, 255))
        sample = memoryview(data)[:SMALLEST]
        size, width = min((len(self._compress(sample, width)), width) for width in set(widths))
        return width if size < _PAYS * len(sample) else 0

    def _compress(self, data: Buffer, width: int) -> bytes:
        zstd = self._for_large if len(data) > SMALLEST else self._for_small
        return zstd.compress(_transposed(data, len(data) // width, width))


def encode(data: Buffer, width: int = 1) -> bytes:
    return b"".join(Encoder(_QUICK).parts(data, width))


def decode(frame: Buffer, limit: int) -> Buffer | None:
    """Return a frame's bytes, or None if it is malformed or holds more than `limit`."""
    if not frame:
        return None
    width, body = frame[0], memoryview(frame)[1:]
    if not width:
        return body if len(body) <= limit else None
    try:
        # zstd makes room for the size that the frame states, and fails if more comes out.
        if not 0 < zstandard.frame_content_size(body) <= limit:
            return None
        data = zstandard.ZstdDecompressor().decompress(body, allow_extra_data=False)
    except zstandard.ZstdError:
        return None
    return _transposed(data, width, len(data) // width)


def _transposed(data: Buffer, rows: int, columns: int) -> Buffer:
    """Transpose the table of bytes that `data` starts with. The bytes after it stay."""
    if min(rows, columns) <= 1:
        return data
    source, size = np.frombuffer(data, np.uint8), rows * columns
    result = np.empty_like(source)
    before, after = source[:size].reshape(rows, columns), result[:size].reshape(columns, rows)
    if rows < columns:  # numpy's own order would make its inner loop the short one
        for row in range(rows):
            after[:, row] = before[row]
    else:
        after[:] = before.T
    result[size:] = source[size:]
    return result.data
