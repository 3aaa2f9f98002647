"""A bundle is one member that holds a whole tree, with its leaves, which are read in place.

Each leaf begins at a multiple of 64 bytes, and has the bytes that it would have as a member.
After them comes JSON, at the offset that the member's attribute `index` gives:

    {"leaves": [[kind, offset, size, attributes], ...], "tree": ...}
"""

import json
from typing import Any

from ..errors import InvalidInput, Unsupported
from ..model.manifest import ARRAY, FILE, JSON
from ..posix.interrupts import calling_out, uninterrupted
from . import memory_maps, tree
from .codecs import Codec, Emit, Encoded, built_in, registered

KIND = "bundle"

_ALIGNMENT = 64


class Bundle(tree.Splitter):
    """Collects the leaves of a tree. With `copy`, it takes their bytes at once."""

    def __init__(self, classes: tree.Classes, whole: str = "it", *, copy: bool = False) -> None:
        super().__init__(classes, whole)
        self.size = 0
        self.texts: list[Any] = []
        """The leaves that are JSON."""
        self._copy = copy
        self._leaves: list[tuple[str, int, int, Encoded]] = []

    def is_leaf(self, value: Any, depth: int) -> bool:
        kind = type(value)
        if kind in tree.PLAIN or kind in (list, dict, tuple):
            return tree.is_long_json(value)
        return kind is bytes or tree.leaf_codec(value) is not None

    def keep(self, value: Any, path: str) -> int:
        if type(value) in (bytes, list, dict):
            kind, data = (FILE, value) if type(value) is bytes else (JSON, dumps(value))
            size, encoded = len(data), _holding(data, {})
            self.texts += [] if kind == FILE else [value]
        else:
            codec = tree.leaf_codec(value)
            assert codec
            kind, encoded = codec.kind, encode_leaf(codec, value)
            size, encoded = self._measured(encoded, keep=self._copy or kind in registered)
        start = self.size + -self.size % _ALIGNMENT
        self._leaves.append((kind, start, size, encoded))
        self.size = start + size
        return len(self._leaves) - 1

    def _measured(self, encoded: Encoded, *, keep: bool) -> tuple[int, Encoded]:
        sizes: list[int] = []
        data = bytearray()
        encoded.write(data.extend if keep else lambda piece: sizes.append(len(piece)))
        return (len(data), _holding(data, encoded.attributes)) if keep else (sum(sizes), encoded)

    def encoded(self, root: Any) -> Encoded:
        """`root` is the tree, made of this bundle's nodes."""
        listed = [[kind, start, size, each.attributes] for kind, start, size, each in self._leaves]
        index = dumps({"leaves": listed, "tree": root})

        def write(emit: Emit) -> None:
            end = 0
            for _, start, size, leaf in self._leaves:
                emit(bytes(start - end))
                leaf.write(emit)
                end = start + size
            emit(index)

        named = {"type": root[1]} if isinstance(root, list) and root[0] == "form" else {}
        return Encoded(write, {"index": self.size, **named})


def encode(value: Any) -> Encoded:
    bundle = Bundle({})
    return bundle.encoded(bundle.node(value))


def _holding(data: bytes | bytearray, attributes: dict[str, Any]) -> Encoded:
    return Encoded(lambda emit: emit(memoryview(data)), attributes)


def dumps(value: Any) -> bytes:
    """Return JSON that keeps the order of keys, and every string: surrogates too."""
    try:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except (ValueError, TypeError) as error:  # such as an integer of thousands of digits
        raise InvalidInput(f"it cannot be written as JSON ({error})") from None
    return text.encode(errors="surrogatepass")


def encode_leaf(codec: Codec, value: Any) -> Encoded:
    if codec.kind in registered:
        return calling_out(codec.encode, value)
    if codec.kind == "arrow":
        from .tables import require_readable

        require_readable(value)
    return codec.encode(value)


@uninterrupted
def decode(path: str, size: int, attributes: dict[str, Any], classes: tree.Classes | None) -> Any:
    # Tensors and sparse matrices must be writable, so the one map for all the leaves is private.
    return over(memoryview(memory_maps.copy_on_write(path, size)), attributes, classes)


def over(pages: memoryview, attributes: dict[str, Any], classes: tree.Classes | None) -> Any:
    index = _loads(pages[attributes["index"] :])
    unread = len(pages)

    def leaf(number: int) -> Any:
        nonlocal unread
        kind, start, length, details = index["leaves"][number]
        if not 0 <= start <= start + length <= len(pages) or start % _ALIGNMENT:
            raise ValueError("a leaf is out of place")
        if (unread := unread - length) < 0:  # or a small file could fill memory with copies
            raise ValueError("its leaves overlap")
        return decode_leaf(kind, pages[start : start + length], details)

    return tree.join(index["tree"], leaf, classes)


def _loads(data: memoryview) -> Any:
    return json.loads(str(data, "utf-8", "surrogatepass"))


def decode_leaf(kind: str, data: memoryview, attributes: dict[str, Any]) -> Any:
    if kind in (FILE, JSON):
        return bytes(data) if kind == FILE else _loads(data)
    if kind in (ARRAY, "arrow", "tensor"):
        return built_in(kind).over(data, attributes)  # type: ignore[attr-defined]
    if kind not in registered:
        raise Unsupported(f"a part has the kind {kind!r:.80}", advice="register its codec")
    import tempfile

    with tempfile.NamedTemporaryFile() as file:  # a codec reads from a path
        file.write(data)
        file.flush()
        return calling_out(registered[kind].decode, file.name, len(data), attributes)
