"""The plain runner's model, transformers' and PEFT's own modules, with no base weights in memory.

Each layer reads its weight when it is called. So PEFT decides where an adapter sits and how it is scaled,
transformers gives the rotary angles, and the fast runner can be checked against both without a second copy of the
model.
"""

import warnings
from typing import Any

import peft
import torch
import transformers
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import AutoModelForCausalLM

from workup.types import hash_structure
from workup_worker.engine.loading.adapters import load_adapter, peft_name
from workup_worker.engine.loading.stash import Stash
from workup_worker.engine.models import EMBEDDING, Adapter, Lora, Unsuited, Weights, text_name
from workup_worker.engine.types import Source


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
            raise Unsuited(f"the weight {self._name} is not as the model's config describes it")
        return nn.functional.linear(inputs, matrix.dequantised(), None if matrix.bias is None else matrix.bias.float())


class ReferenceModel:
    def __init__(self, config: Any, weights: Weights, adapters: dict[str, Source]) -> None:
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
        """Float32 throughout: [stages, last, vocabulary], on the CPU. The stage None is the bare base."""
        embedded = self._weights.tensor(EMBEDDING)[tokens].float()
        embedded *= getattr(self._network.get_input_embeddings(), "scalar_embed_scale", 1)
        names = ["__base__" if stage is None else peft_name(stage) for stage in stages]
        options = {"adapter_names": names} if any(stages) or self._model is not self._network else {}
        rows = embedded.repeat(len(stages), 1, 1)
        return self._model(inputs_embeds=rows, use_cache=False, logits_to_keep=last, **options).logits.cpu()


def as_lora(down: torch.Tensor, up: torch.Tensor, scaling: float) -> Lora:
    return Lora(down.detach().float().bfloat16().cpu(), (up.detach().float() * scaling).bfloat16().cpu())


def consult(
    config: Any, weights: Weights, stash: Stash, sources: dict[str, Source], tokens: list[int], last: int
) -> tuple[list[Adapter], torch.Tensor]:
    """The adapters as PEFT reads them, and the logits after the `last` tokens under each. The bare base comes first.

    Each is kept on disk by itself, so that a start builds a model only for those that are new.
    """
    libraries = [torch.__version__, transformers.__version__, peft.__version__]
    hashes = {stage: stage and sources[stage].sha256 for stage in (None, *sources)}
    names = {stage: f"adapter-{hash_structure([tokens, last, libraries, each])[:32]}" for stage, each in hashes.items()}
    entries = {stage: stash.find(name) or {} for stage, name in names.items()}
    if new := [stage for stage, entry in entries.items() if not entry]:
        reference = ReferenceModel(config, weights, {stage: sources[stage] for stage in new if stage})
        for stage, logits in zip(new, reference.logits(tokens, new, last), strict=True):
            tensors = {"logits": logits.clone()}
            for name, lora in (reference.adapter(stage) if stage else {}).items():
                tensors |= {f"{name} down": lora.down, f"{name} up": lora.up}
            entries[stage] = stash.keep(names[stage], tensors)
    return list(map(_adapter_in, entries.values())), torch.stack([entry["logits"] for entry in entries.values()])


def _adapter_in(entry: dict[str, torch.Tensor]) -> Adapter:
    names = (key.removesuffix(" down") for key in entry if key.endswith(" down"))
    return {name: Lora(entry[f"{name} down"], entry[f"{name} up"]) for name in names}


def rotary_embedding(config: Any) -> nn.Module:
    """transformers' own, on the CPU."""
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
    network.get_decoder().rotary_emb = rotary_embedding(config).to(weights.device)
    return network
