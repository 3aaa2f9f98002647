"""A cached function's result as members, and the tree that puts them together again.

The tree goes in the manifest. Each array, table or value of a library is a member, named by its
place in the result. A long container is one member however much it holds, and so is the whole
result if it would have too many.
"""

import json
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

from ..errors import Corrupt, Error, InvalidInput
from ..model.manifest import attributes_text
from . import bundles, registry, tree
from .codecs import registered
from .forms import STANDARD, form_for

_INLINE = 256  # characters in a string
# A container with more items is one member. A dict's keys make good names, so it may have more.
_LONG: dict[type, int] = {list: 32, tuple: 32, dict: 1024}
_FIELDS = 32  # past this many, plain fields are not worth a file each
_MOST_MEMBERS = 1024
_MOST_NODES = 20_000
_DEEPEST = 24  # each level takes up to three of the hundred that a manifest allows


class Split(NamedTuple):
    members: dict[str, registry.Ready]
    tree: Any
    texts: list[Any]
    """JSON that holds all the result's strings, but for those in arrays and tables."""

    def mentions(self, text: str) -> bool:
        return json.dumps(text)[1:-1] in json.dumps(self.texts)


class _TooMuch(Exception):
    pass


class _Splitter(tree.Splitter):
    def __init__(self, classes: tree.Classes) -> None:
        super().__init__(classes, "the result")
        self.members: dict[str, registry.Ready] = {}
        self.texts: list[Any] = []
        self.fields: list[tuple[str, Any]] = []
        """The result's own fields that lie wholly in the tree."""
        self._nodes = 0

    def node(self, value: Any, path: str = "", depth: int = 0) -> Any:
        self._nodes += 1
        if self._nodes > _MOST_NODES or len(self.members) > _MOST_MEMBERS or depth > _DEEPEST:
            raise _TooMuch
        before, node = len(self.members), super().node(value, path, depth)
        is_field = depth == 1 and not path.endswith(".key") and len(self.members) == before
        if is_field and (tree.is_json(value) or not path[1:].isdigit()):
            self.fields.append((path, value))
        return node

    def is_leaf(self, value: Any, depth: int) -> bool:
        kind = type(value)
        if kind in tree.PLAIN:
            return not depth or (kind is str and len(value) > _INLINE)
        if kind in _LONG:
            return len(value) > _LONG[kind] or tree.is_long_json(value)
        if kind is bytes or tree.leaf_codec(value):
            return True
        if (form := form_for(value)) is None or not form.takes(value):
            return False
        if not (depth and form.name.startswith(STANDARD)):
            return True
        return isinstance(value, Sized) and kind is not range and len(value) > _LONG[list]

    def keep_fields(self) -> None:
        """A hit reads these from the tree, but `casstore get` and `cat` know only members."""
        for path, value in self.fields if len(self.fields) <= _FIELDS else ():
            try:
                ready = registry.encode(name := self._name(path), value)
            except InvalidInput:  # it holds an instance, which needs its class
                self.keep(value, path)
            else:
                self.members[name] = ready

    def _name(self, path: str) -> str:
        name = "".join(c if c.isalnum() or c in "._-" else "_" for c in path)[:60].strip(".")
        name = name or "result"
        if name in self.members or name.endswith(".npy"):
            name = f"{name}~{len(self.members)}"
        return name

    def keep(self, value: Any, path: str) -> str:
        name = self._name(path)
        if is_json := tree.is_json(value, in_order=True):
            self.texts.append(value)
        ready = registry.encode(name, value) if is_json else registry.whole(value)
        if ready is None:
            bundle = bundles.Bundle(self.classes, "the result")
            root = bundle.node(value, path)
            self.texts += [root, *bundle.texts]
            ready = registry.Ready(bundles.KIND, bundle.encoded(root))
        if ready.kind in registered:
            _prove(ready)
        self.members[name] = ready
        return name


def _prove(ready: registry.Ready) -> None:
    """Have a user's codec read what it writes, so that no result is published that it cannot."""
    import tempfile

    attributes = json.loads(attributes_text(ready.encoded.attributes) or "{}")
    with tempfile.NamedTemporaryFile() as file:
        ready.encoded.write(file.write)
        file.flush()
        registered[ready.kind].decode(file.name, file.tell(), attributes)


def split(result: Any, classes: tree.Classes) -> Split:
    """Raise `InvalidInput`, with the value as its `result`, unless that will come back as it is."""
    try:
        try:
            splitter = _Splitter(classes)
            root = splitter.node(result)
            splitter.keep_fields()
        except _TooMuch:
            splitter = _Splitter(classes)
            root = ["member", splitter.keep(result, "")]
    except InvalidInput as error:
        refusal = InvalidInput(error.reason, advice=error.advice)
        raise refusal.carrying(result) from None
    except Exception as error:  # such as from a user's codec
        refusal = InvalidInput(f"the result cannot be stored ({error!r:.200})")
        raise refusal.carrying(result) from error
    return Split(splitter.members, root, [root, *splitter.texts])


def join(root: Any, member: Callable[[str], Any], classes: tree.Classes | None) -> Any:
    """Return the result again. The tree may come from a mirror, so it is not trusted."""
    try:
        return tree.join(root, member, classes)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, KeyError):
            raise
        raise Corrupt(
            f"the stored result does not fit the function's return annotation ({error})",
            advice="raise its version, or remove the ref",
        ) from None
