"""A class that is marked `public` can move between modules without breaking anyone's pickles."""

from typing import TypeVar

T = TypeVar("T", bound=type)


def public(cls: T) -> T:
    """Have pickles and tracebacks call the class `casstore.NAME`, where it must be exported.

    `typing.get_type_hints` then looks for names there too, so annotate no field with a string.
    """
    cls.__module__ = "casstore"
    for member in vars(cls).values():
        if isinstance(member, staticmethod):
            member.__func__.__module__ = "casstore"
    return cls
