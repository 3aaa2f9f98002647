"""A string that must not be stored."""

import re

from ..public import public

_NAMES = re.compile(
    r"((.*_)?(password|passwd|secret|credentials?|(api|access|secret|private)_?key"
    r"|(auth|access|api|bearer|hf|hub|github|session)_?token)|token)",
    re.IGNORECASE,
)


@public
class Secret(str):
    """A `str` that is in no key, description, message or mirror. All secrets have one key."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "Secret(...)"

    def __casstore_describe__(self) -> str:
        return "<secret>"


def looks_secret(name: str) -> bool:
    return _NAMES.fullmatch(name) is not None
