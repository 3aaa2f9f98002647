"""A cached function's result as members, and the tree that puts them together again.

The tree goes in the manifest. Each array, table or value of a library is a member, named by its
place in the result. A long container is one member however much it holds, and so is the whole
result if it would have too many. The parts that no codec takes are pickled together, in one member,
so that they still share what they shared.
"""

import enum
import json
import os
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from blake3 import blake3

from ..errors import Corrupt, Error, InvalidInput
from ..model.ids import ObjectId
from ..model.manifest import attributes_text
from ..model.units import first_few
from . import bundles, registry, tree
from .codecs import registered
from .forms import STANDARD, form_for
from .instances import field_names
from .pickles import Pickle, is_a_writable_map

PICKLED = ".pickled"
"""No part of a result gets this name."""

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
    """JSON that holds all the result's strings, but for those in arrays, tables and pickles."""
    pickled: Sequence[Pickle] = ()
    originals: Mapping[ObjectId, list[Any]] = {}
    """By the id of the member `PICKLED`, the parts that it holds."""

    @property
    def named(self) -> list[Any]:
        """The classes and functions that its pickles name."""
        return [thing for each in self.pickled for thing in each.named]

    def mentions(self, text: str) -> bool:
        is_pickled = any(os.fsencode(text) in each.stream for each in self.pickled)
        return is_pickled or json.dumps(text)[1:-1] in json.dumps(self.texts)


class _TooMuch(Exception):
    pass


class _Splitter(tree.Splitter):
    def __init__(self, classes: tree.Classes, may_pickle: bool) -> None:
        super().__init__(classes, "the result")
        self.leftovers: list[Any] = []
        self._may_pickle = may_pickle
        self.members: dict[str, registry.Ready] = {}
        self.texts: list[Any] = []
        self.fields: list[tuple[str, Any]] = []
        """The result's own fields that lie wholly in the tree."""
        self._nodes = 0

    def node(self, value: Any, path: str = "", depth: int = 0) -> Any:
        self._nodes += 1
        if self._nodes > _MOST_NODES or len(self.members) > _MOST_MEMBERS or depth > _DEEPEST:
            raise _TooMuch
        before = len(self.members), len(self.leftovers)
        node = self.or_pickled(value, partial(super().node, value, path, depth))
        is_field = depth == 1 and not path.endswith(".key")
        is_in_the_tree = (len(self.members), len(self.leftovers)) == before
        if is_field and is_in_the_tree and (tree.is_json(value) or not path[1:].isdigit()):
            self.fields.append((path, value))
        return node

    def or_pickled(self, value: Any, make_node: Callable[[], Any]) -> Any:
        members, leftovers, fields = len(self.members), len(self.leftovers), len(self.fields)
        try:
            return make_node()
        except InvalidInput:
            if not self._may_pickle:
                raise
        self.members = dict(islice(self.members.items(), members))
        del self.fields[fields:]
        self.leftovers[leftovers:] = [value]
        return ["part", PICKLED, leftovers]

    def split(self, root: Any) -> Split:
        if not self.leftovers:
            return Split(self.members, root, [root, *self.texts])
        bundle, hasher = bundles.Bundle({}), blake3()
        try:
            if object in map(type, self.leftovers):
                raise InvalidInput("a sentinel would come back as another", advice="use an enum")
            encoded = bundle.encoded(bundle.pickle(self.leftovers))
        except InvalidInput as error:
            kinds = first_few(sorted({type(each).__name__ for each in self.leftovers}), 3)
            reason = f"no codec takes the result's {kinds}, and {error.reason}"
            raise InvalidInput(reason, advice=error.advice) from None
        encoded.write(hasher.update)
        members = self.members | {PICKLED: registry.Ready(bundles.KIND, encoded)}
        originals = {ObjectId(hasher.hexdigest()): self.leftovers}
        return Split(members, root, [root, *self.texts], bundle.pickled, originals)

    def is_leaf(self, value: Any, depth: int) -> bool:
        kind = type(value)
        if kind in tree.PLAIN:
            return not depth or (kind is str and len(value) > _INLINE)
        if self._may_pickle and is_a_writable_map(value):
            raise InvalidInput("is a map of a file")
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


def split(result: Any, classes: tree.Classes, *, may_pickle: bool = False) -> Split:
    """Raise `InvalidInput`, with the value as its `result`, unless that will come back as it is."""
    try:
        try:
            splitter = _Splitter(classes, may_pickle)
            root = splitter.node(result)
            splitter.keep_fields()
        except _TooMuch:
            splitter = _Splitter(classes, may_pickle)
            root = splitter.or_pickled(result, lambda: ["member", splitter.keep(result, "")])
        return splitter.split(root)
    except InvalidInput as error:
        refusal = InvalidInput(error.reason, advice=error.advice)
        raise refusal.carrying(result) from None
    except Exception as error:  # such as from a user's codec
        refusal = InvalidInput(f"the result cannot be stored ({error!r:.200})")
        raise refusal.carrying(result) from error


def join(root: Any, member: Callable[[str], Any], classes: tree.Classes | None) -> Any:
    """Return the result again. The tree may come from a mirror, so it is not trusted."""
    pickled: list[Any] = []

    def leaf(name: str) -> Any:
        if name == PICKLED and not pickled:
            pickled.append(member(name))
        return pickled[0] if name == PICKLED else member(name)

    try:
        return tree.join(root, leaf, classes)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, KeyError):
            raise
        raise Corrupt(
            f"the stored result does not fit the function's return annotation ({error})",
            advice="raise its version, or remove the ref",
        ) from None


def sendable(classes: tree.Classes) -> dict[str, type]:
    """Return those that a tree can name, and that another process can import."""
    return {
        name: kind
        for name, kind in classes.items()
        if "<locals>" not in kind.__qualname__
        and (field_names(kind) is not None or issubclass(kind, enum.Enum))
    }
