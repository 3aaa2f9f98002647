"""The global random generators of `random`, numpy and torch: their states, and who has seeded them.

Where nobody has, any draw is a right one, so that is all that a fact says of the state.
"""

import importlib
import json
import random
import sys
from collections.abc import Iterator
from typing import Any

from ..errors import Corrupt
from .arguments.text import digest

UNSEEDED = "unseeded"

State = Any
"""JSON."""

_WORDS = 624
_BLOCKS = 2000  # of that many words; a generator that has gone further may have been seeded


class Generator:
    """That of `random`. Each method needs the module to be loaded."""

    name = "random"
    _unseeded: State = None
    """The last state that was looked at, if it stems from the system's entropy."""
    _seeded: State = None

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def state(self) -> State:
        return self.module.getstate()

    def restore(self, state: State) -> None:
        self.module.setstate((state[0], tuple(state[1]), state[2]))

    def seed(self, number: int) -> None:
        self.module.seed(number)

    def unseed(self) -> None:
        self.module.seed()

    def is_unseeded(self, state: State) -> bool:
        """Python keeps no record. But a fresh state shows its key, and a later one its descent."""
        if state in (self._unseeded, self._seeded):
            return bool(state == self._unseeded)
        words = state[1]
        if words[0] == 1 << 31 and words[-1] == _WORDS:
            is_unseeded = len(set(_key_of(words))) > _WORDS // 2
        else:
            is_unseeded = bool(self._unseeded) and self._leads_to(words)
        self._unseeded, self._seeded = (state, None) if is_unseeded else (None, state)
        return is_unseeded

    def _leads_to(self, words: tuple[int, ...]) -> bool:
        (twin := self.module.Random(0)).setstate(self._unseeded)
        for _ in range(_BLOCKS):
            if twin.getstate()[1][:4] == words[:4]:
                return True
            twin.getrandbits(32 * _WORDS)
        return False


def _key_of(words: tuple[int, ...]) -> Iterator[int]:
    """Undo the Mersenne Twister's `init_by_array`. A seed's few words keep coming round."""

    def spread(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor % 2**32

    plain, before = 19650218, 0
    for at in range(1, _WORDS):
        plain = (spread(plain, 1812433253) + at) % 2**32
        mixed = (words[at] + at) % 2**32 ^ spread(words[at - 1], 1566083941)
        yield (mixed - (plain ^ spread(before, 1664525))) % 2**32
        before = mixed


class _Numpy(Generator):
    name = "numpy.random"

    def state(self) -> State:
        found = self.module.get_state(legacy=False)
        inner = found["state"].items()
        arrays = {k: each.tobytes().hex() if hasattr(each, "ndim") else each for k, each in inner}
        return found | {"state": arrays}

    def restore(self, state: State) -> None:
        numpy, now = sys.modules["numpy"], self.module.get_state(legacy=False)["state"]
        inner = {
            k: numpy.frombuffer(bytes.fromhex(each), now[k].dtype) if type(each) is str else each
            for k, each in state["state"].items()
        }
        self.seed(0)  # so that it passes for seeded
        self.module.set_state(state | {"state": inner})

    def seed(self, number: int) -> None:
        self.module.seed(number % 2**32)

    def is_unseeded(self, state: State) -> bool:
        """`seed` drops the entropy that it began with."""
        entropy = getattr(self.module.get_bit_generator().seed_seq, "entropy", None)
        return isinstance(entropy, int) and entropy >= 2**96


class _Torch(Generator):
    """That of the processor, and those of the GPUs that are in use."""

    name = "torch"

    def _all(self) -> list[Any]:
        return [self.module.default_generator, *self.module.cuda.default_generators]

    def state(self) -> State:
        return [each.get_state().numpy().tobytes().hex() for each in self._all()]

    def restore(self, state: State) -> None:
        torch = self.module
        if len(state) > len(self._all()):
            torch.cuda.init()
        generators = self._all()
        states = [torch.frombuffer(bytearray.fromhex(each), dtype=torch.uint8) for each in state]
        seed = torch.Generator().set_state(states[0]).initial_seed()
        if seed != torch.initial_seed():  # a GPU that is started later takes it too
            torch.manual_seed(seed)
        for generator, each in zip(generators, states, strict=False):
            generator.set_state(each)

    def seed(self, number: int) -> None:
        for each in self._all():
            each.manual_seed(number % 2**32)

    def is_unseeded(self, state: State) -> bool:
        """Its own seed is a random one of 53 bits or more. `manual_seed` leaves word for CUDA."""
        waiting = getattr(self.module.cuda, "_lazy_seed_tracker", None)
        is_noted = getattr(waiting, "manual_seed_all_cb", None)
        return bool(self.module.initial_seed() >= 2**36 and not is_noted)


GENERATORS = {each.name: each for each in (Generator(), _Numpy(), _Torch())}
GENERATORS["random"].is_unseeded(random.getstate())  # before the program draws


def states() -> dict[str, State]:
    """Return the state of each generator whose module is loaded."""
    return {name: each.state() for name, each in GENERATORS.items() if _is_loaded(name)}


def _is_loaded(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


def answer_for(name: str) -> str:
    if name not in GENERATORS or not _is_loaded(name):
        return UNSEEDED
    state = GENERATORS[name].state()
    return UNSEEDED if GENERATORS[name].is_unseeded(state) else digest(dumps(state))


def dumps(state: State) -> str:
    return json.dumps(state, separators=(",", ":"))


def restore(name: str, state: State) -> None:
    """The function would have imported the module, so its result may do that too."""
    importlib.import_module(GENERATORS[name].name)
    try:
        GENERATORS[name].restore(state)
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise Corrupt(
            f"{name} refuses the state that a result has for it ({error})",
            advice="remove that result with `casstore rm`",
        ) from error
