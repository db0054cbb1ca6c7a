"""The reference model: transformers' and PEFT's own modules, with no base weights in memory.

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

from workup_worker.engine.loading.adapters import load_adapter, peft_name
from workup_worker.engine.models import EMBEDDING, Adapter, ModelSpec, Unsupported, Weights, as_lora, text_name
from workup_worker.engine.types import ModelSource

# Angles are computed in runs of a fixed length, so that no value depends on how many are needed.
_ANGLE_RUN = 1024


def _placeholder(like: torch.Tensor, device: torch.device) -> nn.Parameter:
    return nn.Parameter(torch.zeros((), device=device).expand(like.shape), requires_grad=False)


class _Linear(nn.Linear):
    def __init__(self, name: str, like: nn.Linear, weights: Weights) -> None:
        super().__init__(like.in_features, like.out_features, bias=False, device="meta")
        self.weight = _placeholder(like.weight, weights.device)
        self._name, self._weights, self._biased = name, weights, like.bias is not None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._name == "lm_head":
            slices = self._weights.tensor(self._weights.head).split(4096)
            return torch.cat([inputs @ each.to(inputs).T for each in slices], -1)
        matrix = self._weights.matrix(self._name)
        if matrix.size != self.weight.shape or self._biased != (matrix.bias is not None):
            raise Unsupported(f"the weight {self._name} is not as the model's config describes it")
        return nn.functional.linear(inputs, matrix.dequantised(), None if matrix.bias is None else matrix.bias.float())


class ReferenceModel:
    def __init__(self, config: Any, weights: Weights, adapters: dict[str, ModelSource]) -> None:
        """Raises SetupError for an adapter that does not fit the base, as the plain runner does."""
        self._weights = weights
        self._network = self._model = _build_network(config, weights)
        with warnings.catch_warnings(action="ignore"):
            for stage, adapter in adapters.items():
                self._model = load_adapter(self._model, stage, adapter)
        self._model.eval()

    def adapter(self, stage: str) -> Adapter:
        key = peft_name(stage)
        return {
            text_name(name): as_lora(layer.lora_A[key].weight, layer.lora_B[key].weight, layer.scaling[key])
            for name, layer in self._network.named_modules()
            if isinstance(layer, LoraLayer) and key in layer.lora_A and _is_text(name)
        }

    @torch.no_grad()
    def logits(self, tokens: list[int], stages: list[str | None], last: int) -> torch.Tensor:
        """Computes in float32, and returns [stages, last, vocabulary] on the CPU. The stage None is the bare base.

        An activated adapter applies to every token here.
        """
        embedded = self._weights.tensor(EMBEDDING)[tokens].float()
        embedded *= getattr(self._network.get_input_embeddings(), "scalar_embed_scale", 1)
        names = ["__base__" if stage is None else peft_name(stage) for stage in stages]
        offsets = [len(tokens)] * len(stages)
        options = {} if self._model is self._network else {"adapter_names": names, "alora_offsets": offsets}
        rows = embedded.repeat(len(stages), 1, 1)
        return self._model(inputs_embeds=rows, use_cache=False, logits_to_keep=last, **options).logits.cpu()


def rotary_table(config: Any, spec: ModelSpec, length: int) -> torch.Tensor:
    """[rotaries, positions, 2, head_size / 2]: transformers' cosines and sines, for at least `length` positions."""
    rotary = _rotary_embedding(config)

    def run(kind: str | None, start: int) -> torch.Tensor:
        cosines, sines = rotary(torch.empty(0), torch.arange(start, start + _ANGLE_RUN)[None], *filter(None, [kind]))
        return torch.stack((cosines[0], sines[0]), 1)[..., : spec.head_size // 2]

    return torch.stack([torch.cat([run(kind, at) for at in range(0, length, _ANGLE_RUN)]) for kind in spec.rope_kinds])


def _rotary_embedding(config: Any) -> nn.Module:
    """Returns transformers' rotary embedding module, on the CPU."""
    return type(empty_network(config).get_decoder().rotary_emb)(config.get_text_config())


def _is_text(name: str) -> bool:
    """A multimodal model's other layers never run here."""
    return text_name(name).startswith(("model.layers.", "model.norm"))


def empty_network(config: Any) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def _build_network(config: Any, weights: Weights) -> Any:
    network = empty_network(config)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Linear):
            network.set_submodule(name, _Linear(text_name(name), module, weights))
        elif isinstance(module, nn.Embedding):
            module.weight = _placeholder(module.weight, weights.device)
        elif name.endswith("norm") and _is_text(name):
            module.weight = nn.Parameter(weights.tensor(f"{text_name(name)}.weight").float())
    network.get_decoder().rotary_emb = _rotary_embedding(config).to(weights.device)
    return network
