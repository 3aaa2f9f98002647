"""Pickles that can move with their folder, each beside the values that the docs promise of it.

Pickles hold absolute paths. So every string and path that mentions the samples' folder is saved
as a persistent id, with a placeholder for that folder, and `load` puts another folder in its place.
"""

import base64
import io
import pickle
from pathlib import Path

from .releases import FOLDER

PLACEHOLDER = "<folder>"


def dump(value, folder):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, str | Path) and str(folder) in str(item):
                return isinstance(item, Path), str(item).replace(str(folder), PLACEHOLDER)
            return None

    Pickler(file := io.BytesIO()).dump(value)
    return base64.b64encode(file.getvalue()).decode()


def load(text, folder):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved):
            is_path, text = saved
            text = text.replace(PLACEHOLDER, str(folder))
            return Path(text) if is_path else text

    return Unpickler(io.BytesIO(base64.b64decode(text))).load()


def values(value, attributes, folder):
    """Return a value as JSON data. Of casstore's objects, that is their documented attributes."""
    kinds = [
        kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("casstore")
    ]
    if kinds:
        names = [name for kind in kinds for name in attributes.get(kind, "").split()]
        return {name: values(getattr(value, name), attributes, folder) for name in names}
    if isinstance(value, list | tuple):
        return [values(item, attributes, folder) for item in value]
    return str(value).replace(str(folder), PLACEHOLDER).replace(f"{FOLDER}/samples", PLACEHOLDER)
