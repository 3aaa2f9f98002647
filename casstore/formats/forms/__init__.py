"""A form says how to take one type of value apart into plainer values, and put it together again.

In the end those are arrays, tensors, Arrow tables, bytes and JSON. Each library has a file here,
which is imported only when one of its values appears. Stored data can name a form, but only one
of these, so it never chooses what is imported or run.
"""

import importlib
import sys
from abc import ABC
from functools import cache, lru_cache
from typing import Any, Generic

from ...errors import Unsupported
from ...posix.interrupts import uninterrupted
from .form import Form

STANDARD = "python"

_FORMLESS = (object, type(None), bool, int, float, str, bytes, list, tuple, dict, ABC, Generic)
_LIBRARIES = {  # each one's package, and its file here
    "numpy": "numpy",
    "pandas": "pandas",
    "pytz": "pytz",
    "pyarrow": "arrow",
    "polars": "polars",
    "scipy": "scipy",
    "xarray": "xarray",
    "PIL": "pillow",
    "torch": "torch",
    "transformers": "transformers",
    "datasets": "datasets",
}


def form_for(value: object) -> Form | None:
    """Return the form of a value's class, or else of its nearest base that has one."""
    kind: type = type(value)
    return next((form for form in _candidates(kind) if form.applies(value)), None)


def form_named(name: str) -> Form:
    """Return a stored value's form, or raise `KeyError`."""
    library = name.partition(".")[0]
    if library != STANDARD and library not in _LIBRARIES.values():
        raise KeyError(name)
    try:
        return _forms_of(library)[name]
    except ImportError as error:
        raise Unsupported(f"a stored {name} cannot be read: {error}", advice="install it") from None


@lru_cache(maxsize=512)
def _candidates(kind: type) -> list[Form]:
    bases = [base for base in kind.__mro__ if base not in _FORMLESS]
    packages = {str(base.__module__).partition(".")[0] for base in bases}
    libraries = {_LIBRARIES[name] for name in packages & _LIBRARIES.keys()}
    libraries |= {STANDARD} if packages & sys.stdlib_module_names else set()
    forms = [form for library in libraries for form in _forms_of(library).values()]
    return [form for base in bases for form in forms if base in form.kinds]


@cache
@uninterrupted
def _forms_of(library: str) -> dict[str, Form]:
    forms: list[Any] = importlib.import_module(f"{__name__}.{library}").FORMS
    named = (form._replace(name=f"{library}.{form.name}") for form in forms)
    return {form.name: form for form in named}
