"""What a cached function looks like to a type checker. Nothing imports this at run time."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from .cache.explain import Explanation
from .core.describe import Description
from .maps.results import Results
from .model.units import Age

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Cached(Protocol, Generic[P, R]):
    """The decorated function, with the same signature. `__wrapped__` is the uncached one."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def __wrapped__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def describe(self, *args: P.args, **kwargs: P.kwargs) -> Description:
        """Return the description of that call's result, for `get`, `pin` or `remove`."""

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """Say whether that call would hit, why not, and what a hit cannot check."""

    def accept(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Declare that the edits since that call's newest result changed nothing, and keep it."""

    def refresh(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Make that call whatever is stored, and put its result in the place of the old one."""

    def clear(self) -> None:
        """Remove all its results from the store, but for the pinned ones."""

    @overload
    def map(
        self,
        items: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        workers: int = 1,
        executor: Executor | None = None,
        errors: Literal["raise", "skip"] = "raise",
        batch_size: None = None,
        retries: int = 0,
        timeout: "Age | None" = None,
    ) -> Results[R]:
        """Call it with each item as its first argument, and build only the results that are new."""

    @overload
    def map(
        self,
        items: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        workers: int = 1,
        executor: Executor | None = None,
        errors: Literal["raise", "skip"] = "raise",
        batch_size: int,
        retries: int = 0,
        timeout: "Age | None" = None,
    ) -> Results[Any]:
        """Call it with lists of the items that are new, and keep each one's result by itself."""

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Q], T]", instance: object, owner: type
    ) -> "Cached[Q, T]": ...
