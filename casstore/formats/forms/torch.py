"""torch's values. A codec stores dense tensors, whose form here only compares and keys them."""

from typing import Any

import torch

from ..tensors import as_array, is_dense
from .form import Form

_INDICES = {
    "sparse_csr": ("crow_indices", "col_indices"),
    "sparse_bsr": ("crow_indices", "col_indices"),
    "sparse_csc": ("ccol_indices", "row_indices"),
    "sparse_bsc": ("ccol_indices", "row_indices"),
}


def _name(value: Any) -> str:
    return str(value).removeprefix("torch.")


def _named(name: str, kind: type) -> Any:
    if not isinstance(found := vars(torch).get(name), kind):
        raise ValueError(f"torch has no {kind.__name__} {name!r}")
    return found


def _split_dense(tensor: Any) -> list[Any]:
    return [_name(tensor.dtype), as_array(tensor), tensor.requires_grad, tensor.device.type]


def _split_listed(tensor: Any) -> list[Any]:
    tensor = tensor.detach()
    return [tensor._indices(), tensor._values(), list(tensor.shape), tensor.is_coalesced()]


def _listed(indices: Any, values: Any, shape: list[int], is_coalesced: bool) -> Any:
    return torch.sparse_coo_tensor(
        indices, values, shape, check_invariants=True, is_coalesced=is_coalesced
    )


def _split_compressed(tensor: Any) -> list[Any]:
    tensor, layout = tensor.detach(), _name(tensor.layout)
    indices = [getattr(tensor, name)() for name in _INDICES[layout]]
    return [layout, *indices, tensor.values(), list(tensor.shape)]


def _compressed(layout: str, *parts: Any) -> Any:
    return torch.sparse_compressed_tensor(
        *parts, layout=_named(layout, torch.layout), check_invariants=True
    )


FORMS = [
    Form("dense", (torch.Tensor,), _split_dense, None, (), is_dense),
    Form(
        "listed",
        (torch.Tensor,),
        _split_listed,
        _listed,
        (torch.Tensor, torch.Tensor, list[int], bool),
        lambda tensor: tensor.is_sparse,
    ),
    Form(
        "compressed",
        (torch.Tensor,),
        _split_compressed,
        _compressed,
        (str, torch.Tensor, torch.Tensor, torch.Tensor, list[int]),
        lambda tensor: _name(tensor.layout) in _INDICES,
    ),
    Form(
        "parameter",
        (torch.nn.Parameter,),
        lambda parameter: [parameter.detach(), parameter.requires_grad],
        torch.nn.Parameter,
        (torch.Tensor, bool),
    ),
    Form("size", (torch.Size,), lambda size: [list(size)], torch.Size, (list[int],)),
    Form(
        "dtype",
        (torch.dtype,),
        lambda each: [_name(each)],
        lambda n: _named(n, torch.dtype),
        (str,),
    ),
]
