"""A bundle is one member that holds a whole tree, with its leaves, which are read in place.

Each leaf begins at a multiple of 64 bytes, and has the bytes that it would have as a member.
After them comes JSON, at the offset that the member's attribute `index` gives:

    {"leaves": [[kind, offset, size, attributes], ...], "tree": ...}

A leaf of the kind `pickle` has the stream, and lists the leaves that are its `buffers`.
"""

import json
from typing import Any

from ..errors import Corrupt, InvalidInput, Unsupported
from ..model.manifest import ARRAY, FILE, JSON
from ..posix.interrupts import calling_out, uninterrupted
from . import memory_maps, pickles, tree
from .codecs import Codec, Emit, Encoded, built_in, registered

KIND = "bundle"

_ALIGNMENT = 64
_REMOVE = "remove its ref, and run `casstore verify --repair`"


class BadPickle(Corrupt):
    """A stored pickle may not be loaded, or does not load. To build again gives the result."""


class Bundle(tree.Splitter):
    """Collects the leaves of a tree. With `copy`, it takes their bytes at once."""

    def __init__(self, classes: tree.Classes, whole: str = "it", *, copy: bool = False) -> None:
        super().__init__(classes, whole)
        self.size = 0
        self.texts: list[Any] = []
        """The leaves that are JSON."""
        self.pickled: list[pickles.Pickle] = []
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
        return self._add(kind, size, encoded)

    def pickle(self, value: Any) -> Any:
        """Return the node of a value that is kept whole, as its pickle."""
        self.pickled.append(made := pickles.dumped(value))
        buffers = [bytes(each) if self._copy else each for each in made.buffers]
        numbers = [self._add(FILE, len(each), _holding(each, {})) for each in buffers]
        stream = _holding(made.stream, {"buffers": numbers})
        return ["member", self._add(pickles.KIND, len(made.stream), stream)]

    def node_or_pickle(self, value: Any) -> Any:
        size, count = self.size, len(self._leaves)
        try:
            return self.node(value)
        except InvalidInput:
            self.size, self._leaves = size, self._leaves[:count]
            return self.pickle(value)

    def _add(self, kind: str, size: int, encoded: Encoded) -> int:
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


def _holding(data: bytes | bytearray | memoryview, attributes: dict[str, Any]) -> Encoded:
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
        from .tables import compacted, require_readable

        require_readable(value)
        value = compacted(value)
    return codec.encode(value)


@uninterrupted
def decode(path: str, size: int, attributes: dict[str, Any], classes: tree.Classes | None) -> Any:
    # Tensors and sparse matrices must be writable, so the one map for all the leaves is private.
    return over(memoryview(memory_maps.copy_on_write(path, size)), attributes, classes)


def over(
    pages: memoryview,
    attributes: dict[str, Any],
    classes: tree.Classes | None,
    *,
    may_unpickle: bool = False,
) -> Any:
    """With `classes`, it is a cached function's result, and its arrays are writable."""
    index = _loads(pages[attributes["index"] :])
    unread = len(pages)

    def bytes_of(number: int) -> memoryview:
        nonlocal unread
        _, start, length, _ = index["leaves"][number]
        if not 0 <= start <= start + length <= len(pages) or start % _ALIGNMENT:
            raise ValueError("a leaf is out of place")
        if (unread := unread - length) < 0:  # or a small file could fill memory with copies
            raise ValueError("its leaves overlap")
        return pages[start : start + length]

    def leaf(number: int) -> Any:
        (kind, *_, details), data = index["leaves"][number], bytes_of(number)
        if kind != pickles.KIND:
            return decode_leaf(kind, data, details, is_writable=classes is not None)
        if may_unpickle:
            return pickles.loaded(data, list(map(bytes_of, details["buffers"])))
        if classes is None:
            raise Unsupported(
                "it is a pickle", advice="call its function, which checks who made it"
            )
        raise BadPickle("a stored pickle is not the one that was vouched for", advice=_REMOVE)

    return tree.join(index["tree"], leaf, classes)


def _loads(data: memoryview) -> Any:
    return json.loads(str(data, "utf-8", "surrogatepass"))


def decode_leaf(
    kind: str, data: memoryview, attributes: dict[str, Any], *, is_writable: bool
) -> Any:
    if kind in (FILE, JSON):
        return bytes(data) if kind == FILE else _loads(data)
    if kind in (ARRAY, "arrow", "tensor"):
        value = built_in(kind).over(data, attributes)  # type: ignore[attr-defined]
        if kind == ARRAY and is_writable:
            value.flags.writeable = True
        return value
    if kind not in registered:
        raise Unsupported(f"a part has the kind {kind!r:.80}", advice="register its codec")
    import tempfile

    with tempfile.NamedTemporaryFile() as file:  # a codec reads from a path
        file.write(data)
        file.flush()
        return calling_out(registered[kind].decode, file.name, len(data), attributes)
