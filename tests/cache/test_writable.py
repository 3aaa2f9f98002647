"""A result is its caller's to change, and a change reaches nothing else."""

import io
import math
import struct
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image, PngImagePlugin

from casstore.core.provenance import origins

pytestmark = pytest.mark.usefixtures("here")


def frame(size):
    numbers = np.arange(size)
    return pd.DataFrame(
        {
            "float": numbers / 2,
            "int": numbers,
            "time": pd.to_datetime(numbers, unit="s"),
            "zoned": pd.to_datetime(numbers, unit="s", utc=True),
            "span": pd.to_timedelta(numbers, unit="s"),
            "masked": pd.array(numbers, "Int64"),
            "category": pd.Categorical(numbers % 2),
            "text": numbers.astype(str),
        }
    )


def second_row_first(value):
    if isinstance(value, pd.DataFrame):
        for name in value:
            value.loc[0, name] = value.loc[1, name]
    else:
        value[0] = value[1]
    return value


MAKERS = {
    "array": lambda size: [np.arange(size)],
    "Fortran array": lambda size: [np.arange(size * 2).reshape(2, size).T],
    "array in a long list": lambda size: [np.arange(size)] * 40,
    "masked array": lambda size: [np.ma.masked_equal(np.arange(size), 1)],
    "frame": lambda size: [frame(size)],
    "frame in a bundle": lambda size: [frame(size)] * 40,
    "series": lambda size: [pd.Series(np.arange(size))],
}


@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("how", ["call", "map"])
@pytest.mark.parametrize("name", MAKERS)
def test_a_change_works_and_stays_with_its_caller(store, name, how, size):
    cached, make = store.cached("f")(MAKERS[name]), MAKERS[name]
    mapped = cached.map([size]) if how == "map" else None
    for _ in range(2):
        value = (mapped[0] if mapped else cached(size))[0]
        assert str(value) == str(make(size)[0])
        assert str(second_row_first(value)) == str(second_row_first(make(size)[0]))
    assert store.verify().ok


def test_a_member_stays_read_only_and_a_result_is_mapped(store):
    cached = store.cached("f")(lambda: {"array": np.ones(9999), "frame": frame(9999)})
    result, artifact = cached(), store.get("f", cached.describe())
    assert not artifact["array"].flags.writeable
    for array in (result["array"], result["frame"]._mgr.blocks[0].values):
        assert type(origins._owner(array)).__name__ == "mmap"


@pytest.mark.filterwarnings("error")
def test_a_wide_frame_takes_another_column_without_a_warning(store):
    wide = store.cached("f")(lambda: pd.DataFrame(np.ones((9, 300))).add_prefix("c"))()
    wide["label"], wide.iloc[0, 0] = 1, 2
    assert wide.iloc[0].sum() == 302


def test_a_changed_array_never_passes_for_the_stored_one(store):
    make = store.cached("make")(lambda: np.ones(300_000))
    total = store.cached("total")(lambda array: float(array.sum()))
    array = make()
    assert total(array) == array.sum() and origins.member_of(array)
    with get_context("fork").Pool(1) as pool:
        assert pool.apply(second_row_first, (array,)).sum() == 300_000
        array[::2][-1] = 2
        assert total(array) == pool.apply(np.sum, (array,)) == 300_001
    assert total(make()) == 300_000


def test_a_slice_of_a_concatenation_cannot_change_the_next(store):
    joined = store.cached("f")(lambda size: np.ones(size)).map([3]).concatenated()
    assert not joined[:2].flags.writeable


CODED = struct.unpack("<d", struct.pack("<Q", 0x7FF8_0000_0000_07A2))[0]
HOLDERS = {
    "a float": (lambda: CODED, lambda it: it),
    "a long list": (lambda: [CODED] * 99, lambda it: it[0]),
    "a frame": (lambda: pd.DataFrame({"v": [1, 2, math.nan, CODED]}), lambda it: it.v[3]),
    "a series": (lambda: pd.Series([CODED]), lambda it: it[0]),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_nan_keeps_its_payload(store, name):
    make, pick = HOLDERS[name]
    for value in (store.cached("f")(make)(), store.publish("p", {"v": make()})["v"]):
        assert struct.pack("<d", pick(value)) == struct.pack("<d", CODED)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.list_(pa.string_view())], ids=str)
def test_a_slice_of_views_is_stored_without_the_other_rows(store, kind):
    texts = [f"the document number {n}" for n in range(999)]
    table = pa.table({"t": pa.array([[t] for t in texts] if kind.num_fields else texts, kind)})
    artifact = store.publish("f", {"v": table.slice(5, 2)})
    assert artifact["v"].equals(table.slice(5, 2))
    assert b"number 900" not in artifact.path("v").read_bytes()


def test_an_images_tags_and_text_are_in_its_result_and_its_key(store):
    load = store.cached("load", strict=True)(lambda path: Image.open(path))
    tag = store.cached("tag")(lambda image: image.tag_v2[270])
    for name in ("left", "right"):
        Image.new("L", (2, 2)).save(f"{name}.tif", tiffinfo={270: name}, dpi=(72, 72))
        image = load(f"{name}.tif")
        assert image.getexif()[270] == image.tag[270][0] == tag(Image.open(f"{name}.tif")) == name
        assert dict(image.tag_v2) == dict(Image.open(f"{name}.tif").tag_v2)
    (text := PngImagePlugin.PngInfo()).add_itxt("Title", "é", lang="fr")
    Image.new("L", (2, 2)).save("a.png", pnginfo=text)
    assert store.publish("p", {"v": Image.open("a.png")})["v"].info["Title"].lang == "fr"


def test_a_file_in_memory_is_an_argument_and_must_be_read_whole_or_not_at_all(store):
    read = store.cached("f")(lambda file, size: file.read(size))
    for make in (lambda: io.BytesIO(b"abc"), lambda: io.StringIO("abc")):
        assert len(read(make(), -1)) == 3 and read.explain(make(), -1).hit
        for _ in range(2):
            assert len(read(file := make(), 1)) == 1 and file.tell() == 1
