"""What stands for an open database or HDF5 file: the files behind it, and what is only in memory.

Each raises if it cannot tell, and the value is then one that cannot be described.
"""

import os
from collections.abc import Callable
from typing import Any

from ..model.file import File
from ..sources.listing import stamp

_RELATIONS = """
    select database_name, schema_name, table_name, null from duckdb_tables()
    union all
    select database_name, schema_name, view_name, sql from duckdb_views() where not internal
    order by all
"""


def _files(path: str, journal: str) -> list[File]:
    """A write-ahead log has the commits that are not in the file yet."""
    found = stamp(path + journal)
    return [File(path), *([File(path + journal)] if found and found.size else [])]


def _of_sqlite(connection: Any) -> list[object]:
    cursor, found = (
        connection.cursor(),
        list[object]([connection.row_factory, connection.text_factory]),
    )
    cursor.row_factory = None
    for _, name, path in cursor.execute("pragma database_list").fetchall():
        name = os.fsdecode(name)
        if path and not connection.in_transaction:
            found += [name, *_files(os.fsdecode(path), "-wal")]
        elif cursor.execute(f"pragma {_quoted(name)}.page_count").fetchone()[0]:
            found += [name, connection.serialize(name=name)]
    return found


def of_duckdb(connection: Any, *, hashed: bool = False) -> list[object]:
    """With `hashed`, return nothing but plain values."""
    query = "select database_name, path from duckdb_databases() where path is not null order by 1"
    on_disk = dict(connection.execute(query).fetchall())
    files = [each for path in on_disk.values() for each in _files(path, ".wal")]
    found: list[object] = [stamp(str(each)) for each in files] if hashed else [*on_disk, *files]
    for *names, sql in connection.execute(_RELATIONS).fetchall():
        if names[0] not in on_disk:
            table = ".".join(map(_quoted, names))
            numbered = f"select t, row_number() over () n from {table} t"
            queries = f"describe {table}", f"select sum(hash(t, n)) from ({numbered})"
            found.append([names, sql or [connection.execute(each).fetchall() for each in queries]])
    return found


def _of_sqlalchemy(engine: Any) -> list[object]:
    """Its pool differs by the second. A server's replies show as a use of the network."""
    journal = {"sqlite": "-wal", "duckdb": ".wal"}.get(engine.url.get_backend_name())
    files = _files(engine.url.database or ":memory:", journal) if journal else []
    return [str(engine.url), dict(engine.get_execution_options()), *files]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _of_hdf5(node: Any) -> list[object]:
    if node.file.mode != "r":
        node.file.flush()
    if os.fstat(node.file.id.get_vfd_handle()).st_ino != os.stat(node.file.filename).st_ino:
        raise FileNotFoundError("it has been replaced since it was opened")
    return [node.name, File(node.file.filename)]


CONTENT: dict[tuple[str, str], Callable[[Any], object]] = {
    ("sqlite3", "Connection"): _of_sqlite,
    ("sqlite3", "Cursor"): lambda cursor: _of_sqlite(cursor.connection),
    ("_duckdb", "DuckDBPyConnection"): of_duckdb,
    ("duckdb", "DuckDBPyConnection"): of_duckdb,
    ("sqlalchemy", "Engine"): _of_sqlalchemy,
    ("h5py", "HLObject"): _of_hdf5,
}
"""By the package and the name of a class."""
