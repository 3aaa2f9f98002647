import itertools
from dataclasses import dataclass
from pathlib import Path

import pytest

import casstore
from tests.mirror.samples import make_unchunked

BUCKETS = ("s3", "gs", "az")
_PACKED_BUCKETS = [f"packed {kind}" for kind in BUCKETS]


@dataclass(frozen=True)
class Place:
    """Where a mirror is written, and where it is read. `folder` holds its files, if one does."""

    write: str
    read: str
    folder: Path | None


def _place(request, tmp_path):
    """The parameter is a kind of place, after its layout unless a push is to create it."""
    layout, _, kind = request.param.rpartition(" ")
    place = Place(str(tmp_path / "m"), str(tmp_path / "m"), tmp_path / "m")
    if kind in BUCKETS:
        url = request.getfixturevalue(kind).url
        place = Place(url, url, None)
    elif kind == "nginx":
        served = request.getfixturevalue("nginx")
        place = Place(str(served.folder / "m"), f"{served.url}/m", served.folder / "m")
    if layout == "unchunked":
        make_unchunked(place.write)
    elif layout:
        casstore.Mirror(place.write).create(packed=layout == "packed")
    return place


def kinds(*names):
    return [
        name if name.endswith("folder") else pytest.param(name, marks=pytest.mark.server)
        for name in names
    ]


@pytest.fixture(
    params=kinds("folder", "nginx", *BUCKETS, "packed folder", "unchunked nginx", "plain s3")
)
def place(request, tmp_path):
    return _place(request, tmp_path)


@pytest.fixture(params=kinds("folder", *BUCKETS))
def url(request, tmp_path):
    """A place that can be written, and has no mirror yet."""
    return _place(request, tmp_path).write


EVERY_LAYOUT = pytest.mark.parametrize(
    "url",
    kinds("folder", *BUCKETS, "packed folder", "unchunked folder", "plain s3"),
    indirect=True,
)
PACKED = pytest.mark.parametrize("url", kinds("packed folder", *_PACKED_BUCKETS), indirect=True)


@pytest.fixture(params=kinds("packed folder", "plain nginx", "packed nginx", *_PACKED_BUCKETS))
def chunked(request, tmp_path):
    """A place whose readers fetch by chunks."""
    return _place(request, tmp_path)


@pytest.fixture
def packed(tmp_path):
    return casstore.Mirror(tmp_path / "m").create(packed=True)


@pytest.fixture
def host(tmp_path):
    """`host(**options)` is a new store, as on another machine."""
    numbers = itertools.count()
    return lambda **options: casstore.Store(tmp_path / f"host{next(numbers)}", **options)
