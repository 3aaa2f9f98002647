"""Count what becomes of the tables in Parquet and Arrow files, and of their frames:

python -m tests.formats.corpus FOLDER...
"""

import collections
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import casstore

from .kit import Trips
from .strict import is_same

_LARGEST = 1 << 30  # bytes in a row group, once it is unpacked


def _parquet(path):
    file = pq.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if any(group.total_byte_size > _LARGEST for group in groups):
        raise ValueError("it is too large")
    return file.read()


READERS = {
    ".parquet": _parquet,
    ".arrow_file": lambda path: pa.ipc.open_file(path).read_all(),
    ".stream": lambda path: pa.ipc.open_stream(path).read_all(),
}
SHAPES = {
    "table": lambda table: table,
    "Arrow-backed frame": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "default frame": lambda table: table.to_pandas(),
}


def _relabelled(table):
    """Parquet gives a map's entries a label, which Arrow's reader replaces with "entries"."""
    schema = pa.ipc.read_schema(table.schema.serialize())
    columns = [
        [chunk.view(kind) for chunk in column.chunks] if "map<" in str(kind) else column
        for column, kind in zip(table.columns, schema.types, strict=True)
    ]
    columns = [pa.chunked_array(each) if type(each) is list and each else each for each in columns]
    return pa.table(columns, schema=schema)


def _stored(trip, value, relabelled):
    try:
        copy = trip(value)
    except casstore.InvalidInput as error:
        return "refused", error
    except casstore.Error as error:
        return "unreadable", error
    if is_same(copy, value):
        return "same", ""
    return ("same but for a map's label" if is_same(copy, relabelled()) else "changed"), ""


def _keyed(trips, value, twin, seen):
    """`twin` is a second reading of the file, and `seen` has the earlier values by key."""
    try:
        key = trips.key(value)
        if key != trips.key(twin):
            return "changed", "a second reading has another key"
    except casstore.InvalidInput as error:
        return "refused", error
    if not is_same(seen.setdefault(key, twin), value):
        return "changed", "it has the key of another value"
    return "same", ""


def main(folders):
    warnings.simplefilter("ignore")
    paths = [path for each in folders for path in Path(each).rglob("*") if path.suffix in READERS]
    counts, seen = collections.defaultdict(collections.Counter), {}
    with tempfile.TemporaryDirectory() as folder:
        trips = Trips(folder)
        for path in sorted(paths):
            for shape, convert in SHAPES.items():
                try:
                    value, twin = (convert(READERS[path.suffix](path)) for _ in range(2))
                except Exception:  # pyarrow itself cannot read or convert it
                    counts[shape, "left out"]["files"] += 1
                    continue

                def relabelled(convert=convert, path=path):
                    return convert(_relabelled(READERS[path.suffix](path)))

                for use, (outcome, why) in {
                    "member": _stored(trips.as_member, value, relabelled),
                    "result": _stored(trips.as_result, value, relabelled),
                    "argument": _keyed(trips, value, twin, seen),
                }.items():
                    counts[shape, use][outcome] += 1
                    if outcome != "same":
                        print(f"{path.name}, {shape}, {use}: {outcome} {why!s:.200}")
    for (shape, use), outcomes in sorted(counts.items()):
        print(f"{shape}, {use}: {dict(outcomes)}")
    return any(each["changed"] or each["unreadable"] for each in counts.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
