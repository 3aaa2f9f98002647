"""Pickles of the samples, each beside the values that its public attributes had.

Pickles hold absolute paths. So every string and path that mentions the samples' folder is saved
as a persistent id, with a placeholder for that folder, and `load` puts another folder in its place.
"""

import base64
import io
import pickle
from pathlib import Path

from .signatures import members

PLACEHOLDER = "<folder>"
UNPICKLABLE = {"Cached", "Stage", "Transaction"}


def record(samples, folder):
    return {
        label: {"values": values(sample, folder), "pickle": dump(sample, folder)}
        for label, sample in samples.items()
        if label not in UNPICKLABLE
    }


def dump(value, folder):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, str | Path) and str(folder) in str(item):
                return isinstance(item, Path), str(item).replace(str(folder), PLACEHOLDER)
            return None

    Pickler(file := io.BytesIO()).dump(value)
    assert folder.parent.name.encode() not in file.getvalue(), f"{value!r} holds a local path"
    return base64.b64encode(file.getvalue()).decode()


def load(text, folder):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved):
            is_path, text = saved
            text = text.replace(PLACEHOLDER, str(folder))
            return Path(text) if is_path else text

    return Unpickler(io.BytesIO(base64.b64decode(text))).load()


def values(value, folder):
    """List every plain value that can be reached through public attributes, as facts."""
    return [fact.replace(str(folder), PLACEHOLDER) for fact in _values(value, "$")]


def _values(value, path):
    ours = type(value).__module__.partition(".")[0] == "casstore"
    if isinstance(value, Exception):
        yield f"{path} says {value}"
        if isinstance(value, OSError):
            yield f"{path}.errno = {value.errno}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, f"{path}[{key!r}]")
    if ours:
        for name in sorted(members(value).keys() - {"witnesses"}):  # Witnesses are internal.
            if not name.startswith("_") and not callable(item := getattr(value, name)):
                yield from _values(item, f"{path}.{name}")
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _values(item, f"{path}[{number}]")
    elif not isinstance(value, dict):
        yield f"{path} = {value!r}"
