"""Torch tensors are stored as `.npy` files, and a dtype that numpy lacks as integers."""

from typing import Any

import torch

from ..errors import InvalidInput
from . import arrays, memory_maps
from .codecs import Encoded, Pages

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def is_dense(tensor: Any) -> bool:
    is_odd = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return bool(tensor.layout == torch.strided and not is_odd)


def as_array(tensor: Any) -> Any:
    """Return a dense tensor's items, in its own memory if that is the CPU's."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    try:
        return tensor.numpy()
    except TypeError:
        return tensor.view(_SAME_WIDTH[tensor.element_size()]).numpy()


def as_tensor(array: Any, attributes: dict[str, Any]) -> Any:
    """Return a tensor over stored items, with the dtype that the member's attributes name."""
    dtype, tensor = vars(torch).get(attributes["torch"]), torch.from_numpy(array)
    if not isinstance(dtype, torch.dtype) or dtype.itemsize != tensor.element_size():
        raise ValueError(f"this torch has no dtype {attributes['torch']!r} of that width")
    # Torch crashes on a quantized tensor that has no scale, and assumes aligned items.
    if str(dtype).startswith("torch.q") or tensor.data_ptr() % dtype.itemsize:
        raise ValueError("it is quantized, or not aligned")
    return tensor.view(dtype)


def reduced(tensor: Any) -> Any:
    """Have `pickle` take a plain tensor as an array, whose bytes can then be mapped."""
    is_plain = is_dense(tensor) and tensor.is_cpu and not (tensor.requires_grad or vars(tensor))
    if not (is_plain and tensor.is_contiguous() and tensor.numel()):
        return NotImplemented
    if (inner := torch.from_numpy(array := as_array(tensor))).dtype == tensor.dtype:
        return torch.from_numpy, (array,)
    return torch.Tensor.view, (inner, tensor.dtype)


class TensorCodec:
    kind = "tensor"

    def accepts(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def encode(self, value: Any) -> Encoded:
        if not is_dense(value):
            raise InvalidInput(
                "only dense tensors with data can be stored", advice="store its parts"
            )
        write, attributes = arrays.ArrayCodec().encode(as_array(value))
        return Encoded(write, {**attributes, "torch": str(value.dtype).removeprefix("torch.")})

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> Any:
        # Torch has no read-only tensors: on read-only pages, `tensor += 1` would be a crash.
        return self.over(memory_maps.copy_on_write(path, size), attributes)

    def over(self, pages: Pages, attributes: dict[str, Any]) -> Any:
        return as_tensor(arrays.over(pages, attributes), attributes)
