"""The fast runner's back ends. A new one is a folder here and a line in the table."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from workup_worker.engine.backends.interface import Backend
    from workup_worker.engine.models import Model


@dataclass(frozen=True)
class Entry:
    """Its package has `require(device)`, and its module `backend` has the class. Neither is imported until needed."""

    name: str
    class_name: str
    # In the fingerprint. Raise it with any change that could alter a bit of the logits or a pick.
    # tests/worker/engine/backends/test_golden.py holds a hash for each.
    arithmetic: int
    # The kinds of device on which `auto` tries it.
    devices: tuple[str, ...]
    # `auto` passes it over for one slot, where the plain runner is faster.
    only_for_batches: bool = False
    # The kinds of device that a fault in it could break for the whole process. There a child process tries it first.
    tried_on: tuple[str, ...] = ()

    def require(self, device: "torch.device") -> None:
        """Raises Unsuited if it cannot run on the device."""
        importlib.import_module(f"{__name__}.{self.name}").require(device)

    def build(self, model: "Model") -> "Backend":
        return getattr(importlib.import_module(f"{__name__}.{self.name}.backend"), self.class_name)(model)


# In order of preference.
BACKENDS = {
    entry.name: entry
    for entry in (
        Entry("cpu", "CpuBackend", arithmetic=2, devices=("cpu",)),
        Entry("triton", "TritonBackend", arithmetic=2, devices=("cuda",), tried_on=("cuda",)),
        Entry("torch", "TorchBackend", arithmetic=1, devices=("cuda", "mps"), only_for_batches=True),
    )
}
