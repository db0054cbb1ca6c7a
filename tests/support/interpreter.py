"""Importing this makes Triton's interpreter quicker. Most of its time goes on working out the same types again."""

import os

import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

_block_type, _tensor = tl.block_type.__init__, tl.tensor.__init__
_broadcast, _numpy_type = TritonSemantic.broadcast_impl_value, interpreter._get_np_dtype
_blocks, _tensors, _numpy_types = {}, {}, {}


def block_type(self, element, shape):
    sizes = tuple(getattr(size, "value", size) for size in shape)
    if (key := (element.name, sizes)) not in _blocks:
        _block_type(self, element, shape)
        _blocks[key] = {**vars(self), "sizes": sizes}
    vars(self).update(_blocks[key])


def tensor(self, handle, type):
    if type.name not in _tensors:
        _tensor(self, None, type)
        _tensors[type.name] = dict(vars(self))
    vars(self).update(_tensors[type.name], handle=handle)


def broadcast(self, left, right):
    alike = getattr(left.type, "sizes", None) == getattr(right.type, "sizes", None)
    return (left, right) if alike else _broadcast(self, left, right)


def numpy_type(type):
    if type.name not in _numpy_types:
        _numpy_types[type.name] = _numpy_type(type)
    return _numpy_types[type.name]


if os.environ.get("TRITON_INTERPRET") == "1":
    tl.block_type.__init__, tl.tensor.__init__ = block_type, tensor
    TritonSemantic.broadcast_impl_value, interpreter._get_np_dtype = broadcast, numpy_type
