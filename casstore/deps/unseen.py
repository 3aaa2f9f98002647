"""What a hit cannot check. Each text ends with the entry of `ignore` that allows it."""

from collections.abc import Iterable

PREFIX = "unseen:"
"""These entries change no key, so that adding one to silence a warning rebuilds nothing."""


def allowed_by(entry: str, what: str) -> str:
    return f"{what} (to allow that, ignore={[entry]!a})"


def not_allowed(unseen: Iterable[str], ignore: Iterable[str]) -> list[str]:
    endings = tuple(allowed_by(entry, "") for entry in ignore)
    return [what for what in dict.fromkeys(unseen) if not what.endswith(endings)]


def changing(variable: str) -> str:
    return allowed_by(f"global:{variable}", f"it reads and also changes {variable}")


def drawing(module: str) -> str:
    return allowed_by("unseen:random", f"it draws from {module}'s global generator, unseeded")


def hidden(what: str) -> str:
    return allowed_by("unseen:reads", what)


PROGRAMS = allowed_by("unseen:programs", "it runs another program, whose inputs are not seen")
NETWORK = allowed_by("unseen:network", "it uses the network")
REFS = allowed_by("unseen:refs", "it gets a ref from a store, and the ref may be overwritten")
ENVIRONMENT = allowed_by("unseen:environment", "it reads the whole environment")
FOLDER = allowed_by("unseen:chdir", "it changes the working folder")


def expiring(function: str) -> str:
    return allowed_by("unseen:max_age", f"it calls {function}, which has a shorter max_age")
