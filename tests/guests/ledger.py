"""A ledger is the host's record of what one of the guest's disks must hold.

An operation is a tuple of its kind and its arguments, as `inside/workload.py` runs it.
"""

import itertools
from typing import NamedTuple

ACTIVITIES = ("publish", "push", "map", "gc")

_NAMES = [f"data/{letter}" for letter in "abc"]
_SHAPES = {"small": 12, "large": 2, "edited": 1, "many": 1}  # as in rigs/contents.py, with weights
_ITEMS = 6  # in each map


class State(NamedTuple):
    """A state has the label of each ref in the store and in the mirror, and the mapped items."""

    store: dict
    mirror: dict
    mapped: tuple

    def after(self, operation):
        match operation:
            case "publish", labels:
                return self._replace(store=self.store | labels)
            case ("push",):
                return self._replace(mirror=self.mirror | self.store)
            case "map", items:
                return self._replace(mapped=self.mapped + items)
        return self


class Ledger:
    def __init__(self, rng):
        self.acknowledged = State({}, {}, ())
        self.interrupted = None
        """This is the operation that the last cut fell in, if it fell in any."""
        self._rng, self._serials = rng, itertools.count()

    def plan(self, activity, rounds):
        """Return operations of one kind, with the publishes that give a push or gc its work."""
        plan = []
        for _ in range(rounds):
            if activity == "map":
                plan.append(("map", tuple(itertools.islice(self._serials, _ITEMS))))
                continue
            names = self._rng.sample(_NAMES, self._rng.choice([1, 1, 2]))
            plan.append(("publish", {name: self._new_label() for name in names}))
            if activity != "publish":
                plan.append((activity,))
        return plan

    def _new_label(self):
        [shape] = self._rng.choices(list(_SHAPES), list(_SHAPES.values()))
        return f"{shape} {next(self._serials)}"

    def record(self, plan, reports):
        """Note how far a plan had come when the power was cut."""
        for operation in plan[: reports.count("acknowledged")]:
            self.acknowledged = self.acknowledged.after(operation)
        self.interrupted = under_way(plan, reports)

    @property
    def interrupted_items(self):
        return self.interrupted[1] if self.interrupted and self.interrupted[0] == "map" else ()

    def reconcile(self, store, mirror):
        """Require all that was acknowledged, and all or nothing of what was interrupted."""
        old = self.acknowledged
        new = old.after(self.interrupted)
        assert (store, mirror) in [(old.store, old.mirror), (new.store, new.mirror)], (
            f"lost or torn: found {store} and {mirror}, after {old} and then {self.interrupted}"
        )
        self.acknowledged, self.interrupted = State(store, mirror, new.mapped), None


def under_way(plan, reports):
    """Return the operation that has begun and is not yet acknowledged, or None."""
    return plan[len(reports) // 2] if len(reports) % 2 else None
