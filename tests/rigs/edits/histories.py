"""A Hypothesis strategy for a random project and a series of random edits to it."""

from dataclasses import dataclass, replace
from random import Random

from hypothesis import strategies as st

from .projects import DYNAMIC, KINDS, MODULES, WAYS, Part, files, reached

_FIELDS = ("number", "setting", "spare", "comment", "docstring")
_EDITS = (*_FIELDS, "number", "uses", "kind", "unreached", "undo")


def histories(edits):
    """Give a project and its next `edits` states. Each differs from the one before it.

    The choices are uniform. Hypothesis's own would spend many of the runs on near copies.
    """
    return st.randoms(use_true_random=True).map(lambda rng: _history(rng, edits))


def _history(rng, edits):
    # One project in three looks things up by names that it computes, and does so often.
    is_dynamic = rng.randrange(3) == 0
    kinds = [kind for kind in KINDS if is_dynamic or kind not in DYNAMIC]
    ways = [way for way in WAYS if is_dynamic or way not in DYNAMIC]
    author = _Author(rng, kinds, ways)
    history = [author.project()]
    while len(history) <= edits:
        history.append(author.next_state(history))
    return history


@dataclass(frozen=True)
class _Author:
    rng: Random
    kinds: list[str]
    ways: list[str]

    def project(self):
        modules = sorted(self.rng.choices(MODULES, k=self.rng.randint(4, 12)), key=MODULES.index)
        parts = [
            Part(index, module, self.rng.choice(self.kinds), self._uses(index))
            for index, module in enumerate(modules)
        ]
        return (*parts, Part(len(parts), "main", None, self._uses(len(parts))))

    def _uses(self, index):
        earlier = self.rng.sample(range(index), min(index, self.rng.randint(1, 3)))
        return tuple((each, self.rng.choice(self.ways)) for each in earlier)

    def next_state(self, history):
        project, edit = history[-1], self.rng.choice(_EDITS)
        if edit == "undo" and (earlier := [each for each in history if each != project]):
            return self.rng.choice(earlier)
        parts = reached(project)
        if edit == "unreached":
            parts = [part for part in project if part not in parts] or parts
        part = edited = self.rng.choice(parts)
        if edit == "uses":
            edited = replace(part, uses=self._uses(part.index))
        elif edit == "kind" and part.kind:
            edited = replace(part, kind=self.rng.choice(self.kinds))
        elif edit in _FIELDS:
            edited = replace(part, **{edit: getattr(part, edit) + 1})
        if files(_with(project, edited)) == files(project):  # not every part has a setting, say
            edited = replace(part, number=part.number + 1)
        return _with(project, edited)


def _with(project, part):
    return (*project[: part.index], part, *project[part.index + 1 :])
