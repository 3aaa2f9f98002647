"""Pickle is the last resort, for the parts of a result that no codec takes.

Its large buffers stay outside the stream, so that they can be mapped. To load one is to run it, so
only `bundles.over` does, and only for a caller who has checked who made those very bytes.
"""

import io
import pickle
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

from ..errors import InvalidInput, is_handlers
from ..model.secret import Secret
from ..posix.interrupts import calling_out

KIND = "pickle"

_GENERATORS = ("numpy.random.mtrand", "_rand"), ("random", "_inst")
_IN_THE_STREAM = 1 << 12  # bytes; a smaller buffer is not worth a place of its own


class Pickle(NamedTuple):
    stream: bytes
    buffers: list[memoryview]
    named: list[Any]
    """The classes and functions that it has by their names, and so depends on."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        self.buffers: list[memoryview] = []
        self.named: list[Any] = []
        super().__init__(file, 5, buffer_callback=self._is_kept_inside)

    def _is_kept_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes < _IN_THE_STREAM:
            return True
        self.buffers.append(data)
        return False

    def reducer_override(self, value: Any) -> Any:
        kind: type = type(value)
        if kind is Secret:
            raise InvalidInput("it holds a Secret", advice="leave that out")
        if str(kind.__module__).startswith("PIL.") and getattr(value, "n_frames", 1) > 1:
            raise InvalidInput("it has frames that a pickle would lose", advice="return a list")
        if is_a_writable_map(value):
            raise InvalidInput("it writes to a file", advice="return np.asarray() of it")
        if name := global_generator(value):  # a copy would ignore the program's seed
            return pkgutil.resolve_name, (name,)
        if issubclass(kind, type) or kind is FunctionType:
            self.named.append(value)
        elif kind is getattr(sys.modules.get("torch"), "Tensor", None):
            from .tensors import reduced

            return reduced(value)
        elif kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            # A buffer that is read-only now would come back so.
            return NotImplemented if value.flags.writeable else value.copy("K").__reduce_ex__(5)
        return NotImplemented


def is_a_writable_map(value: Any) -> bool:
    return type(value).__name__ == "memmap" and getattr(value, "mode", None) in ("r+", "w+")


def global_generator(value: Any) -> str | None:
    """Return the name of the global random generator that a value is, if it is one."""
    for module, name in _GENERATORS:
        if value is not None and getattr(sys.modules.get(module), name, None) is value:
            return f"{module}:{name}"
    return None


def dumped(value: Any) -> Pickle:
    """Raise `InvalidInput` unless it pickles, and loads again."""
    pickler, verb = _Pickler(file := io.BytesIO()), "does not pickle"
    try:
        calling_out(pickler.dump, value)
        verb = "does not load from its pickle"
        with _leaving_no_figure():
            loaded(file.getvalue(), pickler.buffers)
    except (InvalidInput, MemoryError):
        raise
    except Exception as error:
        if is_handlers(error):
            raise
        raise InvalidInput(f"it {verb} ({error!s:.200})", advice="return its data") from None
    return Pickle(file.getvalue(), pickler.buffers, pickler.named)


def loaded(stream: bytes | memoryview, buffers: list[memoryview]) -> Any:
    return calling_out(lambda: pickle.loads(stream, buffers=buffers))


@contextmanager
def _leaving_no_figure() -> Iterator[None]:
    """A figure that is loaded tells pyplot, which would then show it twice."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    before = set(helpers.Gcf.figs) if helpers else set()
    try:
        yield
    finally:
        for number in helpers.Gcf.figs.keys() - before if helpers else ():
            helpers.Gcf.destroy(number)  # type: ignore[union-attr]
