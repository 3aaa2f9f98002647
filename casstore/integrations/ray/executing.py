"""An executor that runs a cached function's `map` on a Ray cluster."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from typing import Any

import ray
from ray import exceptions

import casstore

_DEATHS = (exceptions.WorkerCrashedError, exceptions.NodeDiedError, exceptions.OutOfMemoryError)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


class _RayFuture(Future):  # type: ignore[type-arg]
    def __init__(self, reference: Any) -> None:
        super().__init__()
        self._reference = reference
        reference.future().add_done_callback(self._settle)

    def _settle(self, done: "Future[Any]") -> None:
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(done.result())
            except exceptions.RayTaskError as error:
                self.set_exception(error.cause)
            except _DEATHS as error:
                self.set_exception(BrokenExecutor(str(error).partition("\n")[0]))
            except BaseException as error:
                self.set_exception(error)

    def cancel(self) -> bool:
        """The task gets a `KeyboardInterrupt`, and so commits what it has finished."""
        with suppress(exceptions.RayError):
            ray.cancel(self._reference)
        return super().cancel()


class _RayExecutor(Executor):
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = {"num_cpus": 1, "max_retries": 1, **options}
        self._remote = ray.remote(_call).options(**self._options)

    @property
    def _max_workers(self) -> int:
        """One more than fit, so that an autoscaler sees the demand."""
        cpus = ray.cluster_resources().get("CPU", 1)
        return int(cpus / (self._options["num_cpus"] or 1)) + 1

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return _RayFuture(self._remote.remote(function, args, kwargs))


def executor(**options: Any) -> Executor:
    """Return an executor for `f.map`. `options` are those of a Ray task, such as `num_gpus`.

    Each worker commits its own results, so the store needs a `push_to` or a shared root.
    """
    if not ray.is_initialized():
        raise casstore.InvalidInput("Ray is not running here", advice="call ray.init() first")
    return _RayExecutor(options)
