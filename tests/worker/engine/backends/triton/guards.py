"""Two ways to watch Triton's launches: with guard values round every buffer, and on a tape as a CUDA graph would."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

triton = pytest.importorskip("triton")

DEVICE = torch.device("cpu" if triton.knobs.runtime.interpret else "cuda")
# Bytes of 0xFF on each side. As a float they are NaN, so a stray load spoils the result.
MARGIN = 1 << 16


@contextlib.contextmanager
def intercepted(handle):
    """Each launch becomes `handle(launch, args)`, where `launch(*args)` would run it."""
    interface = triton.runtime.jit.KernelInterface
    real = interface.__getitem__

    def launcher(kernel, grid):
        return lambda *args, **options: handle(lambda *given: real(kernel, grid)(*given, **options), args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interface, "__getitem__", launcher)
        yield


def _between_guards(launch, args):
    copies = {}

    def moved(tensor):
        if not isinstance(tensor, torch.Tensor):
            return tensor
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        own = tensor.as_strided((span,), (1,)).view(torch.uint8)
        guard = own.new_full((MARGIN,), 0xFF)
        _, copy = copies.setdefault((own.data_ptr(), len(own)), (own, torch.cat((guard, own, guard))))
        return copy[MARGIN:-MARGIN].view(tensor.dtype)

    launch(*map(moved, args))
    for own, copy in copies.values():
        assert bool((copy[:MARGIN] == 0xFF).all() & (copy[-MARGIN:] == 0xFF).all()), "a store outside a buffer"
        own.copy_(copy[MARGIN:-MARGIN])


def guarded():
    return intercepted(_between_guards)


class _OnlyViews(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.is_view, f"{operator} in a recorded step"
        return operator(*args, **kwargs or {})


def taped(step):
    """Records the step's launches without running them. Returns a function that replays them, as a CUDA graph would."""
    tape = []
    with intercepted(lambda launch, args: tape.append((launch, args))), _OnlyViews():
        step()
    return lambda: [launch(*args) for launch, args in tape]
