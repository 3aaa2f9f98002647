"""Whatever we write, we read back; and damage to it never reads as something else."""

import io
import json
import math

import numpy as np
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from casstore.errors import InvalidInput
from casstore.formats import dtypes, files, registry
from casstore.local.reftable import journal
from casstore.model import canonical, decoding, units
from casstore.model.ids import object_id
from casstore.model.manifest import Entry, Manifest, attributes_text, make_head

from ..settings import SEED, hypothesis_settings
from .targets import as_file, npy


def for_all(*strategies, **named):
    chosen = settings(hypothesis_settings(100, 3000))
    return lambda test: seed(SEED)(chosen(given(*strategies, **named)(test)))


any_text = st.text(st.characters() | st.characters(categories=["Cs"]), max_size=6)
tag_like = st.sampled_from(["$int", "$map", "$set", "$", "a"])
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    any_text,
    tag_like,
    st.binary(max_size=4),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
)
keys = leaves.filter(lambda leaf: leaf == leaf)
descriptions = st.recursive(
    leaves | st.frozensets(keys, max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys | tag_like, inner, max_size=3),
    max_leaves=8,
)


def identity(value):
    """What makes two descriptions the same, written without the encoder."""
    if isinstance(value, dict):
        return dict, frozenset((identity(key), identity(item)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return set, frozenset(map(identity, value))
    if isinstance(value, list | tuple):
        return list, tuple(map(identity, value))
    return type(value), repr(value).replace(", fold=1", "")


@for_all(descriptions)
def test_description_reads_back_as_itself_so_no_two_share_a_text(value):
    text = canonical.encode(value)
    assert identity(decoding.decode(text)) == identity(value)
    assert canonical.encode(decoding.decode(text)) == text
    assert text.isascii()
    json.loads(text, parse_constant=int)  # strict JSON: NaN would raise


@for_all(st.dictionaries(keys, descriptions, max_size=5), st.randoms())
def test_order_of_a_dict_does_not_change_its_text(mapping, rng):
    shuffled = dict(rng.sample(list(mapping.items()), len(mapping)))
    assert canonical.encode(shuffled) == canonical.encode(mapping)


components = st.binary(min_size=1, max_size=5) | st.sampled_from([b"\\n", b"\n", b"\\", b"\t\r"])
member_names = st.lists(components, min_size=1, max_size=3).map(
    lambda parts: b"/".join(parts).decode(errors="surrogateescape")
)
json_objects = st.dictionaries(st.text(max_size=4), st.integers() | st.text(max_size=4), max_size=2)
entries = st.builds(
    Entry,
    member_names,
    st.sampled_from(["file", "json", "acme.graph"]),
    st.binary(max_size=2).map(object_id),
    st.integers(0, 2**59),
    json_objects.map(attributes_text),
)


@for_all(st.lists(entries, max_size=4), json_objects)
def test_manifest_reads_back_with_any_names(listed, meta):
    try:
        written = Manifest.of(listed, make_head(meta))
    except InvalidInput:
        assume(False)
    read = Manifest.parse(written.data, written.id)
    assert (sorted(read.entries.values()), read.meta) == (sorted(listed), meta)
    assert Manifest.of(reversed(listed), make_head(meta)).id == written.id


any_dtype = npst.nested_dtypes(max_leaves=4, max_itemsize=200)
any_array = npst.arrays(any_dtype, npst.array_shapes(min_dims=0, min_side=0, max_side=3))


@for_all(any_dtype)
def test_dtype_reads_back(dtype):
    assert dtypes.parse(dtypes.spell(dtype)) == dtype


@for_all(any_array, st.booleans())
def test_numpy_reads_our_npy_files_and_we_read_numpys(array, transposed):
    array = array.T if transposed else array
    registry.encode("x", array)[1].write((ours := io.BytesIO()).write)
    theirs = npy(array, (3, 0))
    entry = files.file_entry("x.npy", object_id(theirs), len(theirs), lambda size: theirs[:size])
    with as_file(theirs) as path:
        copies = [registry.decode(entry, path), np.load(io.BytesIO(ours.getvalue()))]
    for copy in copies:
        assert (copy.dtype, copy.shape, copy.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


edits = st.lists(st.tuples(st.binary(max_size=8), st.none() | st.binary(max_size=8)), max_size=3)


@for_all(st.lists(edits, min_size=1, max_size=5), st.data())
def test_damage_to_one_journal_record_loses_only_that_record(changes, data):
    records = [
        journal.Record(journal.CHANGE, version, journal.pack_edits(change))
        for version, change in enumerate(changes, 1)
    ]
    packed = [bytearray(record.pack()) for record in records]
    victim = data.draw(st.integers(0, len(records) - 1))
    at = data.draw(st.integers(0, len(packed[victim]) - 1))
    if data.draw(st.booleans()):
        del packed[victim][at:]
    else:
        packed[victim][at] ^= data.draw(st.integers(1, 255))
    damaged = b"".join(packed)
    assume(records[victim].pack() not in damaged)  # the next record can supply a lost byte
    del changes[victim]
    with as_file(damaged) as path:
        assert [list(record.edits()) for record in journal.records(path)] == changes


@for_all(st.integers(0, 2**50))
def test_printed_size_reads_back_within_its_rounding(size):
    assert math.isclose(units.parse_size(units.format_size(size)), size, rel_tol=0.05)


@for_all(st.integers(0, 999), st.integers(0, 99), st.integers(0, 99), st.sampled_from(["", " "]))
def test_age_is_the_sum_of_its_terms(days, hours, minutes, gap):
    text = f"{days}{gap}d{gap}{hours}h{gap}{minutes}{gap}min"
    assert units.parse_age(text) == ((days * 24 + hours) * 60 + minutes) * 60
