"""What one build has done with the global random generators.

it                                  so its result                   and a hit
drew, and had not seeded            depends on the state before     sets the state after
seeded first                        does not                        sets the state after
drew where nobody had ever seeded   holds wherever that is so       does nothing
"""

import ast
import threading
from collections.abc import Mapping
from types import CodeType

from ...model.ids import object_id
from .. import generators, unseen
from ..arguments.text import digest
from ..code.callees import callee_of, spelt_out
from ..code.meaning import LOG_METHODS
from ..code.syntax import tree_of
from ..generators import GENERATORS, UNSEEDED
from ..kinds.effects import AS_IT_WAS, GeneratorAfter
from ..kinds.process import RandomState
from ..loading import Scope
from .mentions import Mentions

_RESTORING = {"setstate", "set_state", "set_rng_state", "fork_rng"}
_NO_DRAW = {*LOG_METHODS, "print", "int", "len", "str", "open", "write", "append", "sleep", "get"}


class Draws:
    """`start` is for a map's item, and has the answer of each seeded generator as the map began."""

    def __init__(
        self, mentions: Mentions, start: Mapping[str, str] | None, *, is_interleaved: bool
    ) -> None:
        self._mentions, self._start, self._is_interleaved = mentions, start, is_interleaved
        self._drawn: set[str] = set()
        self._seeded: set[str] = set()
        """Those that it seeded before anything had drawn from them."""
        self._restored: set[str] = set()
        self.members: dict[str, bytes] = {}
        """The states that its facts name, by their hashes."""
        self.rebase()

    def rebase(self) -> None:
        """Take the generators as they are now for their states before."""
        self._before = generators.states()
        self._unseeded = {k for k, each in self._before.items() if GENERATORS[k].is_unseeded(each)}

    @property
    def size(self) -> int:
        """It grows when an item of a map is the first to draw."""
        if self.is_likely:
            now = generators.states()
            self._drawn.update(k for k, each in now.items() if each != self._before.get(k))
        return len(self._drawn)

    @property
    def is_likely(self) -> bool:
        return any(map(self._may_draw_from, GENERATORS))

    def _may_draw_from(self, name: str) -> bool:
        mentions = self._mentions
        if name in mentions.generators or name in self._seeded or name in self._drawn:
            return True
        is_by_a_library = any(not each.startswith("numpy") for each in mentions.modules)
        return is_by_a_library and name.partition(".")[0] in mentions.packages

    def on_draw(self, name: str) -> None:
        self._drawn.add(name)

    def on_seed(self, name: str) -> None:
        if name not in self._before or GENERATORS[name].state() == self._before[name]:
            self._seeded.add(name)

    def on_restore(self, name: str) -> None:
        self._restored.add(name)

    def on_start(self, code: CodeType, scope: Scope) -> None:
        """numpy's `seed` is compiled, and cannot be heard. So see if a function begins with it."""
        for statement in (
            getattr(tree_of(code, scope), "body", ()) if code.co_name != "<lambda>" else ()
        ):
            calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call)]
            names = [spelt_out(callee_of(each), scope) for each in calls]
            if (
                isinstance(statement, ast.Expr)
                and names
                and names[0] in ("numpy.random.seed", "np.random.seed")
            ):
                self.on_seed("numpy.random")
            elif not all("seed" in each or each.rpartition(".")[2] in _NO_DRAW for each in names):
                return

    def facts(self, *, has_workers: bool) -> tuple[dict[str, str], set[str]]:
        """Return the answers, and what is unseen."""
        answers, said = {}, set()
        others = sum(each.name != "casstore-evict" for each in threading.enumerate()) - 1
        is_alone = not others and not self._is_interleaved
        is_restoring = not _RESTORING.isdisjoint(self._mentions.names)
        for name, after in generators.states().items():
            before, may_draw = self._before.get(name), self._may_draw_from(name)
            is_restored = name in self._restored or (is_restoring and may_draw)
            is_used = name in self._drawn or name in self._seeded or is_restored
            is_used |= has_workers and name in self._mentions.generators
            if not is_used and (after == before or not (may_draw or (is_alone and before))):
                continue
            if name not in self._seeded:
                answers[RandomState(name).question] = self._answer_before(name)
            if (after == before and name not in self._seeded) or (after == before and is_restored):
                continue
            if GENERATORS[name].is_unseeded(after):
                continue
            if self._is_interleaved:
                said.add(unseen.drawing(name))
            elif self._start is not None:
                answers[GeneratorAfter(name).question] = AS_IT_WAS
            else:
                data = generators.dumps(after).encode()
                self.members[id := object_id(data)] = data
                answers[GeneratorAfter(name).question] = f"#{id}"
        return answers, said

    def _answer_before(self, name: str) -> str:
        if self._start is not None:
            return self._start.get(name, UNSEEDED)
        is_unseeded = name in self._unseeded or name not in self._before
        return UNSEEDED if is_unseeded else digest(generators.dumps(self._before[name]))
