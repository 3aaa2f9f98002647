"""What a hit could not check or repeat. A result with any of it is stored, and is not reused.

Each text ends with the entry of `ignore` that allows it. No entry is a part of a key, so the
stored result hits as soon as that is added.
"""

from collections.abc import Collection, Iterable

PREFIX = "unseen:"

ARGUMENT = "it changes its argument"
ARGUMENTS_MAY_CHANGE = "unseen:arguments"
"""This entry allows that alone of all changes."""

_BY_AGE = ("unseen:network", "unseen:clock")
_EFFECTS = ("unseen:changes", "unseen:chdir", "unseen:programs", "unseen:native")


def allowed_by(entry: str, what: str) -> str:
    age = "max_age='1d' or " * (entry in _BY_AGE)
    return f"{what} (to allow that, add {age}{_ending(entry)}"


def _ending(entry: str) -> str:
    return f"ignore={[entry]!a})"


def not_allowed(unseen: Iterable[str], ignore: Collection[str], max_age: float | None) -> list[str]:
    endings = tuple(map(_ending, (*ignore, *(() if max_age is None else _BY_AGE))))
    starts = (ARGUMENT,) * (ARGUMENTS_MAY_CHANGE in ignore)
    return [
        it for it in dict.fromkeys(unseen) if not (it.endswith(endings) or it.startswith(starts))
    ]


def remedy(what: str) -> str:
    return what.rpartition(" (to allow that")[2]


def few(unseen: Iterable[str]) -> list[str]:
    """Keep one text for each remedy. A build may have deleted a million files."""
    return sorted({remedy(each): each for each in sorted(unseen, reverse=True)}.values())


def has_effects(unseen: Iterable[str]) -> bool:
    """Say whether a build may have done something that a hit would not."""
    return any(what.endswith(tuple(map(_ending, _EFFECTS))) for what in unseen)


def is_network(what: str) -> bool:
    return what.endswith(_ending("unseen:network"))


def changes(what: str) -> str:
    return allowed_by("unseen:changes", what)


def drawing(module: str) -> str:
    return allowed_by("unseen:random", f"it draws from {module}'s generator between other code")


def hidden(what: str) -> str:
    return allowed_by("unseen:reads", what)


def native(what: str) -> str:
    return allowed_by("unseen:native", what)


def network(why: str) -> str:
    return allowed_by("unseen:network", f"it uses the network, and {why}")


def program(what: str) -> str:
    return allowed_by("unseen:programs", f"it runs {what}, so its inputs cannot be seen")


def expiring(function: str) -> str:
    return allowed_by("unseen:max_age", f"it calls {function}, which has a shorter max_age")


def not_kept(function: str) -> str:
    return allowed_by("unseen:keep", f"it calls {function}, whose result was not kept")


NETWORK = allowed_by("unseen:network", "it uses the network")
CLOCK = allowed_by("unseen:clock", "it reads the clock")
REFS = allowed_by("unseen:refs", "it gets a ref from another store, which may overwrite it")
ENVIRONMENT = allowed_by("unseen:environment", "it reads the whole environment")
FOLDER = allowed_by("unseen:chdir", "it changes the working folder")
