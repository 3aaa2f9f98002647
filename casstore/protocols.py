"""What a cached function looks like to a type checker. Nothing imports this at run time."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from .cache.explain import Explanation
from .core.describe import Description
from .maps.results import Results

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

    def map(
        self,
        items: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        workers: int = 1,
        executor: Executor | None = None,
        errors: Literal["raise", "skip"] = "raise",
    ) -> Results[R]:
        """Call it with each item as its first argument, and build only the results that are new."""

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Q], T]", instance: object, owner: type
    ) -> "Cached[Q, T]": ...
