"""Forges bundles from sound ones. As a program, it reads each forgery with little memory."""

import collections
import contextlib
import datetime
import decimal
import fractions
import io
import json
import pathlib
import resource
import sys
import tempfile
import types
import uuid
import warnings
import zoneinfo

import numpy as np

from casstore.errors import Corrupt, Unsupported
from casstore.formats import bundles, registry
from casstore.model.ids import object_id
from casstore.model.manifest import Entry, attributes_text

DECOY = "this"  # a module that nothing imports
_INDEX = b'{"leaves"'
_HEADROOM = 1 << 30  # bytes
_HUGE = ["form", "python.range", [0, 2**40, 1]]
HOSTILE = [
    *(
        None,
        -1,
        2**31 - 1,
        2**40,
        "1e999999999",
        "a" * 300,
        DECOY,
        f"{DECOY}.s",
        _HUGE,
        ["list", [_HUGE]],
    ),
    ["form", "pandas.range", [0, 2**40, 1, None]],
    ["form", f"{DECOY}.s", []],
    ["record", DECOY, []],
]


def _tiff(image):
    image.save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


def samples():
    """Return values that between them use every form but those of torch and Hugging Face."""
    import argparse

    import pandas as pd
    import polars as pl
    import pyarrow as pa
    import pytz
    import xarray as xr
    from PIL import Image
    from PIL.PngImagePlugin import iTXt
    from PIL.TiffImagePlugin import IFDRational
    from scipy import sparse

    paris, eye = zoneinfo.ZoneInfo("Europe/Paris"), np.eye(2)
    days = pd.date_range("2025-01-01", periods=2, tz=paris)
    return [
        *({1}, frozenset([1]), bytearray(b"a"), collections.deque([1]), collections.Counter("a")),
        *(collections.OrderedDict(a=1), collections.defaultdict(int, a=1), 1j, slice(1), range(1)),
        *(types.SimpleNamespace(a=1), argparse.Namespace(a=1), fractions.Fraction(1, 2)),
        *(datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC), datetime.date.min, datetime.time()),
        *(decimal.Decimal(1), uuid.UUID(int=1), pathlib.Path("a"), pathlib.PurePosixPath("a")),
        *(pathlib.PureWindowsPath("a"), pytz.timezone("Asia/Tokyo"), np.dtype("i4")),
        *(np.array([None]), np.array(["a"], "T"), np.ma.MaskedArray([1], [1], fill_value=2)),
        *(eye.view(np.matrix), np.zeros(1, "i4,f4").view(np.recarray)),
        *(pa.array([["a"], ["bc"]]), pa.record_batch({"a": [1]}), pa.schema({"a": pa.int8()})),
        *(pd.DataFrame({"a": [1, 2]}, days), pd.Series([1, None], dtype="Int8")),
        *(pd.MultiIndex.from_arrays([[1, 2]]), pd.cut([1, 2], 2), pd.array(["a"], "string")),
        *(pd.array([1], "int8[pyarrow]"), pd.arrays.SparseArray([0, 1]), (days - days).array),
        *(pd.period_range("2025", periods=1), days[0], pd.Timedelta(1), pd.Period("2025")),
        *(pd.Interval(0, 1), (pd.NA, pd.NaT), pl.DataFrame({"a": ["b"]}), pl.Series([[1]])),
        *(sparse.coo_array(eye).asformat(name) for name in ("csr", "bsr", "coo", "dia", "lil")),
        *(xr.DataArray([1, 2], {"x": [3, 4]}), xr.Dataset({"a": ("x", [1])})),
        *(Image.new("P", (2, 1)), Image.new("L", (0, 1)), IFDRational(1, 2)),
        *(iTXt("a", "en", "b"), Image.open(io.BytesIO(_tiff(Image.new("L", (1, 1)))))),
    ]


def packed(value):
    data = bytearray()
    bundles.encode(value).write(data.extend)
    return bytes(data)


class Seeds:
    """Makes the samples on demand, so that other targets need not import their libraries."""

    def __iter__(self):
        return map(packed, samples())


def unpacked(data):
    """Return a bundle's leaves, as bytes, and its index."""
    start = data.rindex(_INDEX)
    return data[:start], json.loads(data[start:])


def read(path, data):
    attributes = attributes_text({"index": max(data.rfind(_INDEX), 0)})
    return registry.decode(Entry("x", "bundle", object_id(data), len(data), attributes), path)


def read_bytes(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return read(file.name, data)


def use(value):
    """Make compiled code follow a value's indices. It may raise, but not crash."""
    with contextlib.suppress(Exception):
        if hasattr(value, "toarray") and max(value.shape) < 1000:
            value.toarray(), value @ np.ones(value.shape[-1])
        elif hasattr(value, "to_pylist") and len(value) < 1000:
            value.to_pylist()


def variants(node, hostile):
    """Yield a tree with each of its nodes replaced, in turn, by each hostile one."""
    yield from hostile
    match node:
        case ["form", _, list(parts)] | ["list" | "tuple", list(parts)]:
            for at, part in enumerate(parts):
                for variant in variants(part, hostile):
                    yield [*node[:-1], [*parts[:at], variant, *parts[at + 1 :]]]
        case ["dict", [[key, item], *rest]]:
            yield from (["dict", [[key, each], *rest]] for each in variants(item, hostile))


def forgeries(value):
    """Yield the value's bundle with other nodes, among them arrays of wild indices."""
    wild = [np.int32([2**31 - 1, -(2**31)]), np.int64([0, 2**40, 0]), np.int32([0, 2**20, 0])]
    leaves, index = unpacked(packed((value, *wild)))
    root, *arrays = index["tree"][1]
    for tree in variants(root, [*HOSTILE, *arrays]):
        yield tree, leaves + bundles.dumps({**index, "tree": tree})


def main():
    warnings.simplefilter("ignore")
    values = samples()
    for value in values:
        use(read_bytes(packed(value)))  # which starts the libraries' threads
    taken = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + _HEADROOM,) * 2)
    for value in values:
        for tree, data in forgeries(value):
            print(tree, flush=True)
            with contextlib.suppress(Corrupt, Unsupported):
                use(read_bytes(data))
            assert DECOY not in sys.modules, "a bundle chose what was imported"


if __name__ == "__main__":
    main()
