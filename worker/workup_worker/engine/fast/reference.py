"""The plain runner's model, transformers' and PEFT's own modules, with no base weights in memory.

Each layer reads its weight when it is called. So PEFT decides where an adapter sits and how it is scaled,
transformers gives the rotary angles, and the fast runner can be checked against both without a second copy of the
model.
"""

import warnings
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import AutoModelForCausalLM

from workup_worker.engine.plain import load_adapter, peft_name
from workup_worker.engine.types import Sources

from .checkpoint import EMBEDDING, Checkpoint, dequantise
from .types import Adapter, Lora, Unsuited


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
        self.rotary, network = _build_network(config, checkpoint)
        self._network = self._model = network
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


def _build_network(config: Any, checkpoint: Checkpoint) -> tuple[nn.Module, Any]:
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Linear):
            network.set_submodule(name, _Linear(name, module, checkpoint))
        elif isinstance(module, nn.Embedding):
            module.weight = _placeholder(module.weight, checkpoint.device)
        elif name.endswith("norm"):
            module.weight = nn.Parameter(checkpoint.tensor(f"{name}.weight").to(checkpoint.device, torch.float32))
    rotary = type(network.model.rotary_emb)
    network.model.rotary_emb = rotary(config).to(checkpoint.device)
    return rotary(config), network
