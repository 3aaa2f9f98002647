"""`casstore.cached`: the decorator of the default store, which is opened at the first call."""

from typing import Any

from .store import Store


class _Unopened(Store):
    """A module may be imported long before its program has chosen `CASSTORE_DIR`, or needs it."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name not in ("_settings", "_opened"):
            raise AttributeError(name)
        vars(self).update(vars(Store()))
        return vars(self)[name]


class _EachItsOwn(_Unopened):
    def _cached(self, *arguments: Any, **options: Any) -> Any:
        return _Unopened()._cached(*arguments, **options)


cached = _EachItsOwn().cached
