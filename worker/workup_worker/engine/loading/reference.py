"""The plain runner's model, transformers' and PEFT's own modules, with no base weights in memory.

Each layer reads its weight when it is called. So PEFT decides where an adapter sits and how it is scaled,
transformers gives the rotary angles, and the fast runner can be checked against both without a second copy of the
model.
"""

import warnings
from importlib.metadata import version
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import AutoModelForCausalLM

from workup.hashes import hash_structure
from workup_worker.engine.backends.interface import Adapter, Lora, Unsuited
from workup_worker.engine.loading.checkpoint import EMBEDDING, Checkpoint, dequantise
from workup_worker.engine.runners.plain import load_adapter, peft_name
from workup_worker.engine.types import Sources


def _placeholder(like: torch.Tensor, device: torch.device) -> nn.Parameter:
    return nn.Parameter(torch.zeros((), device=device).expand(like.shape), requires_grad=False)


class _Linear(nn.Linear):
    def __init__(self, name: str, like: nn.Linear, checkpoint: Checkpoint) -> None:
        super().__init__(like.in_features, like.out_features, bias=False, device="meta")
        self.weight = _placeholder(like.weight, checkpoint.device)
        self._name, self._checkpoint, self._biased = name, checkpoint, like.bias is not None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._name == "lm_head":
            slices = self._checkpoint.tensor(self._checkpoint.head).split(4096)
            return torch.cat([inputs @ each.to(inputs).T for each in slices], -1)
        matrix = self._checkpoint.matrix(self._name, inputs.device)
        if matrix.size != self.weight.shape or self._biased != (matrix.bias is not None):
            raise Unsuited(f"the weight {self._name} is not as the model's config describes it")
        return nn.functional.linear(inputs, dequantise(matrix), None if matrix.bias is None else matrix.bias.float())


class Reference:
    def __init__(self, config: Any, checkpoint: Checkpoint, sources: Sources) -> None:
        """Raises SetupError for an adapter that does not fit the base, as the plain runner does."""
        self._checkpoint = checkpoint
        self._network = self._model = _build_network(config, checkpoint)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for stage, adapter in sources.adapters.items():
                self._model = load_adapter(self._model, stage, adapter)
        self._model.eval()

    def adapter(self, stage: str) -> Adapter:
        key = peft_name(stage)
        return {
            name: Lora(
                layer.lora_A[key].weight.detach().bfloat16(),
                (layer.lora_B[key].weight.detach() * layer.scaling[key]).bfloat16(),
            )
            for name, layer in self._network.named_modules()
            if isinstance(layer, LoraLayer) and key in layer.lora_A
        }

    @torch.no_grad()
    def logits(self, tokens: list[int], stages: list[str | None]) -> torch.Tensor:
        """Float32 throughout: [stages, tokens, vocabulary], on the CPU. The stage None is the bare base."""
        embedded = self._checkpoint.tensor(EMBEDDING)[tokens].to(self._checkpoint.device, torch.float32)
        names = ["__base__" if stage is None else peft_name(stage) for stage in stages]
        options = {"adapter_names": names} if any(stages) or self._model is not self._network else {}
        return self._model(inputs_embeds=embedded.repeat(len(stages), 1, 1), use_cache=False, **options).logits.cpu()


def consult(
    config: Any, checkpoint: Checkpoint, sources: Sources, tokens: list[int]
) -> tuple[list[Adapter], torch.Tensor]:
    """The adapters as PEFT reads them, and the logits for `tokens` under each. The bare base comes first.

    Both are kept on disk, so that a second start builds no model.
    """

    def make() -> dict[str, torch.Tensor]:
        reference = Reference(config, checkpoint, sources)
        tensors = {"logits": reference.logits(tokens, [None, *sources.adapters])}
        for index, stage in enumerate(sources.adapters, 1):
            for name, lora in reference.adapter(stage).items():
                tensors |= {f"{index} {name} down": lora.down, f"{index} {name} up": lora.up}
        return tensors

    libraries = [version(name) for name in ("torch", "transformers", "peft", "workup")]
    key = hash_structure([tokens, libraries, [adapter.sha256 for adapter in sources.adapters.values()]])
    tensors = checkpoint.stash.fetch(f"adapters-{key[:32]}", make)
    logits, adapters = tensors.pop("logits"), [Adapter() for _ in range(len(sources.adapters) + 1)]
    for index, name, _ in (key.split() for key in tensors if key.endswith(" down")):
        halves = (tensors[f"{index} {name} {half}"].to(checkpoint.device) for half in ("down", "up"))
        adapters[int(index)][name] = Lora(*halves)
    return adapters, logits


def rotary_embedding(config: Any) -> nn.Module:
    """transformers' own, on the CPU."""
    return type(_empty_network(config).model.rotary_emb)(config)


def _empty_network(config: Any) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def _build_network(config: Any, checkpoint: Checkpoint) -> Any:
    network = _empty_network(config)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Linear):
            network.set_submodule(name, _Linear(name, module, checkpoint))
        elif isinstance(module, nn.Embedding):
            module.weight = _placeholder(module.weight, checkpoint.device)
        elif name.endswith("norm"):
            module.weight = nn.Parameter(checkpoint.tensor(f"{name}.weight").to(checkpoint.device, torch.float32))
    network.model.rotary_emb = rotary_embedding(config).to(checkpoint.device)
    return network
