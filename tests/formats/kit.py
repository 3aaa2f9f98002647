"""The three ways in which a value meets a store: as a member, a result and an argument."""

import importlib
import importlib.util
import itertools

import pytest
from hypothesis import HealthCheck, given, settings

import casstore
from tests.rigs.settings import SOAK
from tests.support.needs import need

from .strict import assert_same, is_same


def library(name):
    need(importlib.util.find_spec(name.partition(".")[0]), f"needs {name}")
    return importlib.import_module(name)


def for_all(*strategies, examples=25):
    """Try the same examples on every run, or with CASSTORE_SOAK=1 many new ones."""
    chosen = settings(
        max_examples=examples * (10 if SOAK else 1),
        derandomize=not SOAK,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(*strategies)(test))


def cases(**values):
    """Run a test for each named `value`."""
    return pytest.mark.parametrize("value", values.values(), ids=values)


class Trips:
    def __init__(self, folder):
        self.store = casstore.Store(folder, durable=False, pickle=False)
        self._numbers = itertools.count()
        self._give = self.store.cached("give", ignore=["box"])(lambda number, box: box.pop())
        self._take = self.store.cached("take")(lambda value: 0)

    def as_member(self, value):
        name = f"member-{next(self._numbers)}"
        self.store.publish(name, {"value": value}).close()
        with self.store.get(name) as artifact:
            return artifact["value"]

    def as_result(self, value):
        """Return what a hit gives. A second build would find its box empty."""
        number = next(self._numbers)
        self._give(number, [value])
        return self._give(number, [])

    def key(self, value):
        return self._take.describe(value).key

    def check(self, value, *, member=True):
        """Require that a value comes back the same, and then has the key that it had."""
        key = self.key(value)
        copies = [self.as_result(value), self.as_result({"inner": [value]})["inner"][0]]
        for copy in [*copies, self.as_member(value)] if member else copies:
            assert_same(copy, value)
            assert self.key(copy) == key

    def check_keys(self, one, other):
        """Require that two values share a key only if they are the same."""
        assert is_same(one, other) or self.key(one) != self.key(other)

    def check_all_differ(self, *values):
        keys = [self.key(value) for value in values]
        assert [keys.index(key) for key in keys] == list(range(len(keys)))

    def check_one_key(self, *values):
        keys = [self.key(value) for value in values]
        assert [keys.index(key) for key in keys] == [0] * len(keys)
