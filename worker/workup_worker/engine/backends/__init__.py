"""The fast runner's back ends. A new one is a folder here and a line in the table."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from workup_worker.engine.backends.interface import Backend
    from workup_worker.engine.models import Model


@dataclass(frozen=True)
class BackendEntry:
    """The back end's package defines `require(device)`, and its module `backend` defines the class.

    Neither is imported until it is needed.
    """

    name: str
    class_name: str
    # The version of the arithmetic, which is part of the fingerprint. Raise it with any change that could alter a bit
    # of the logits or a sampled token. tests/worker/engine/backends/test_golden.py has a hash for each version.
    arithmetic: int
    # The kinds of device on which `auto` tries it.
    devices: tuple[str, ...]
    # If true, `auto` skips this back end when there is one slot, because the plain runner is then faster.
    only_for_batches: bool = False
    # The kinds of device on which a faulty kernel could break the whole process. On these, a child process tries the
    # back end first.
    trial_devices: tuple[str, ...] = ()

    def require(self, device: "torch.device") -> None:
        """Raises Unsuited if it cannot run on the device."""
        importlib.import_module(f"{__name__}.{self.name}").require(device)

    def build(self, model: "Model") -> "Backend":
        return getattr(importlib.import_module(f"{__name__}.{self.name}.backend"), self.class_name)(model)


# In order of preference.
BACKENDS = {
    entry.name: entry
    for entry in (
        BackendEntry("cpu", "CpuBackend", arithmetic=2, devices=("cpu",)),
        BackendEntry("triton", "TritonBackend", arithmetic=2, devices=("cuda",), trial_devices=("cuda",)),
        BackendEntry("torch", "TorchBackend", arithmetic=1, devices=("cuda", "mps"), only_for_batches=True),
    )
}
