"""A strict comparison that shares no code with the one that casstore proves round trips with."""

import collections
import dataclasses
import datetime
import decimal
import math

import numpy as np
import pandas as pd
import pyarrow as pa


def assert_same(found, wanted):
    """Fail unless the types and the content agree at every depth. Only NaNs' bits may differ."""
    assert type(found) is type(wanted), (type(found), type(wanted))
    for base in type(wanted).__mro__:
        package = base.__module__.partition(".")[0]
        if compare := _COMPARISONS.get(f"{package}.{base.__name__}"):
            return compare(found, wanted)
    if dataclasses.is_dataclass(wanted):
        return assert_same(vars(found), vars(wanted))
    assert found is wanted or found == wanted, (found, wanted)


def is_same(one, other):
    try:
        assert_same(one, other)
    except AssertionError:
        return False
    return True


def _by(*names):
    """Compare these attributes."""

    def compare(found, wanted):
        for name in names:
            assert_same(getattr(found, name), getattr(wanted, name))

    return compare


def _by_repr(found, wanted):
    assert repr(found) == repr(wanted)


def _sequences(found, wanted):
    assert len(found) == len(wanted)
    for pair in zip(found, wanted, strict=True):
        assert_same(*pair)
    assert getattr(found, "maxlen", None) == getattr(wanted, "maxlen", None)


def _mappings(found, wanted):
    _sequences(list(found.items()), list(wanted.items()))
    if isinstance(wanted, collections.defaultdict):
        assert found.default_factory is wanted.default_factory
    if hasattr(wanted, "__dict__"):
        assert_same(vars(found), vars(wanted))


def _sets(found, wanted):
    assert len(found) == len(wanted)
    assert all(any(is_same(one, other) for one in found) for other in wanted)


def _arrays(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind in "OT":
        _sequences(found.ravel().tolist(), wanted.ravel().tolist())
    elif wanted.dtype.kind == "f":
        one, other = (np.where(np.isnan(each), math.nan, each) for each in (found, wanted))
        assert one.tobytes() == other.tobytes()
    else:
        assert np.asarray(found).tobytes() == np.asarray(wanted).tobytes()


def _tables(found, wanted):
    assert found.schema.equals(wanted.schema, check_metadata=True)
    assert len(found) == len(wanted)
    _sequences(found.columns, wanted.columns)


def _columns(found, wanted):
    """Arrow's `equals` says that NaN differs from itself, and that the two zeros are one."""
    assert found.type.equals(wanted.type, check_metadata=True) and len(found) == len(wanted)
    if any(name in str(wanted.type) for name in ("float", "double")):
        _by_repr(found.to_pylist(), wanted.to_pylist())
    else:
        assert found.equals(wanted)


def _cells(found, wanted):
    """Compare two of pandas' arrays."""
    assert found.dtype == wanted.dtype and repr(found.dtype) == repr(wanted.dtype)
    if isinstance(wanted.dtype, pd.ArrowDtype):
        return _columns(found.__arrow_array__(), wanted.__arrow_array__())
    if isinstance(wanted, pd.Categorical):
        return _by("categories", "ordered", "codes")(found, wanted)
    if type(wanted) is pd.arrays.NumpyExtensionArray:
        return _arrays(found.to_numpy(), wanted.to_numpy())
    pd.testing.assert_extension_array_equal(found, wanted, check_exact=True)
    if wanted.dtype.kind not in "mM":  # a timestamp may lie beyond the years that it can show
        _sequences(list(found), list(wanted))


def _indexes(found, wanted):
    _sequences(found.names, wanted.names)
    if isinstance(wanted, pd.MultiIndex):
        return _sequences([*found.levels, *found.codes], [*wanted.levels, *wanted.codes])
    assert getattr(found, "freq", None) == getattr(wanted, "freq", None)
    _cells(found.array, wanted.array)


def _series(found, wanted):
    _by("name", "index", "attrs", "flags")(found, wanted)
    _cells(found.array, wanted.array)


def _frames(found, wanted):
    _by("columns", "index", "attrs", "flags")(found, wanted)
    for (_, one), (_, other) in zip(found.items(), wanted.items(), strict=True):
        _cells(one.array, other.array)
    # pandas cannot compare every Arrow type, nor every cell that holds an array.
    plain = [not isinstance(each, pd.ArrowDtype) and each != "object" for each in wanted.dtypes]
    pd.testing.assert_frame_equal(
        *(each.iloc[:, np.flatnonzero(plain)] for each in (found, wanted)),
        check_exact=True,
        check_index_type=True,
        check_column_type=True,
    )


def _polars(found, wanted):
    assert found.schema == wanted.schema and found.shape == wanted.shape
    _by_repr(found.to_dict(as_series=False), wanted.to_dict(as_series=False))


def _sparse(found, wanted):
    _by("shape", "dtype", "nnz")(found, wanted)
    _arrays(found.toarray(), wanted.toarray())
    if wanted.format in ("csr", "csc", "bsr"):
        _by("data", "indices", "indptr")(found, wanted)


def _labelled(found, wanted):
    assert list(found.coords) == list(wanted.coords) and found.sizes == wanted.sizes
    assert list(getattr(found, "data_vars", ())) == list(getattr(wanted, "data_vars", ()))
    _by("attrs", "encoding")(found, wanted)
    assert_same(dict(found.indexes), dict(wanted.indexes))
    for name in [*wanted.coords, *getattr(wanted, "data_vars", ())]:
        _by("dims", "dtype", "values", "attrs", "encoding")(found[name], wanted[name])
    if hasattr(wanted, "dtype"):
        _by("name", "dims", "values")(found, wanted)


def _images(found, wanted):
    _by("mode", "size", "info", "format")(found, wanted)
    assert (found.tobytes(), found.getpalette(None)) == (wanted.tobytes(), wanted.getpalette(None))


def _tensors(found, wanted):
    _by("dtype", "layout", "shape", "requires_grad")(found, wanted)
    _by_repr(found.detach().to_dense().tolist(), wanted.detach().to_dense().tolist())
    if wanted.is_sparse:
        assert (found.is_coalesced(), found._nnz()) == (wanted.is_coalesced(), wanted._nnz())


def _encodings(found, wanted):
    _by("data", "encodings", "n_sequences")(found, wanted)


def _datasets(found, wanted):
    _by("features", "info", "split", "format")(found, wanted)
    assert_same(found.with_format(None)[:], wanted.with_format(None)[:])


def _named(*kinds):
    return [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in kinds]


_COMPARISONS = {
    name: compare
    for names, compare in [
        (_named(float, complex, range, slice, decimal.Decimal), _by_repr),
        (_named(datetime.date, datetime.time, datetime.tzinfo), _by_repr),
        (_named(list, tuple, collections.deque), _sequences),
        ([*_named(dict), "collections.UserDict"], _mappings),
        (_named(set, frozenset), _sets),
        (["types.SimpleNamespace", "argparse.Namespace"], _by("__dict__")),
        (["pydantic.BaseModel"], _by("__dict__", "model_fields_set", "model_extra")),
        (_named(np.ndarray, np.generic), _arrays),
        (_named(np.ma.MaskedArray), _by("data", "mask", "fill_value", "hardmask")),
        (_named(pa.Table, pa.RecordBatch), _tables),
        (_named(pa.Array, pa.ChunkedArray), _columns),
        (_named(pa.Schema), lambda *pair: _tables(*(each.empty_table() for each in pair))),
        (_named(pd.DataFrame), _frames),
        (_named(pd.Series), _series),
        (_named(pd.Index), _indexes),
        (_named(pd.api.extensions.ExtensionArray), _cells),
        (_named(pd.Timedelta), _by("asm8")),
        (_named(pd.Timestamp), _by("asm8", "tz")),
        (["polars.DataFrame"], _polars),
        (["polars.Series"], lambda *pair: _polars(*(each.to_frame() for each in pair))),
        (["scipy._spbase"], _sparse),
        (["scipy.dok_array", "scipy.dok_matrix"], _sparse),
        (["xarray.DataArray", "xarray.Dataset"], _labelled),
        (["PIL.Image"], _images),
        (["torch.Tensor"], _tensors),
        (["transformers.BatchEncoding"], _encodings),
        (["datasets.Dataset"], _datasets),
        (["datasets.Features", "datasets.DatasetInfo"], _by_repr),
        (["tokenizers.Encoding"], _by("ids", "tokens", "offsets", "word_ids", "sequence_ids")),
    ]
    for name in names
}
