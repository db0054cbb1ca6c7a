"""A random model, its adapters and a real engine, all built without downloading anything."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import triton
from tokenizers import ByteLevelBPETokenizer
from transformers import MistralConfig, PreTrainedTokenizerFast

from workup.system import Settings
from workup.types import BASE, EngineInfo
from workup_worker.engine import Engine, models
from workup_worker.engine.backends import BACKENDS
from workup_worker.engine.backends.triton.backend import TritonBackend
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.loading.random_model import RandomWeights, mistral_7b, write_adapter
from workup_worker.engine.loading.reference import ReferenceModel, rotary_table
from workup_worker.engine.models.weights import Model
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.prompt.rendering import Renderer
from workup_worker.engine.prompt.templates import MISTRAL
from workup_worker.engine.runners.paged.build import build_fast_runner
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.types import ModelSource

STAGES = ("hpi", "pe", "ddx", "cdf")
# What a part yields: a name, and its figures.
Results = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Scale:
    config: Any
    jobs: tuple[int, ...]
    # Tokens in a job's prompt, in its output, and in a prompt that times prefill.
    prompt: int
    output: int
    long_prompt: int
    # The rows of the steps and matmuls that are timed, and how often each runs.
    rows: tuple[int, ...]
    repeats: int


_SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
FULL = Scale(mistral_7b(), (1, 8, 32), 512, 128, 2048, (1, 32, 128, 1024), 9)
TINY = Scale(MistralConfig(vocab_size=512, num_hidden_layers=1, **_SMALL), (1, 2), 6, 3, 20, (1,), 1)


class Testbed:
    def __init__(self, scale: Scale, folder: Path) -> None:
        self.scale, self._folder = scale, folder
        self.device = torch.device("cpu" if triton.knobs.runtime.interpret else "cuda")
        self.spec = models.describe(scale.config)
        self.weights = RandomWeights(self.spec, self.device)
        # Tokens a second by part and number of jobs, for the ratios.
        self.rates: dict[tuple[str, int], float] = {}

    def describe(self) -> dict[str, Any]:
        card = torch.cuda.get_device_name() if self.device.type == "cuda" else "Triton's interpreter, so no time counts"
        return {"device": card, **{name: version(name) for name in ("torch", "triton", "transformers", "peft")}}

    @cached_property
    def adapters(self) -> dict[str, ModelSource]:
        for seed, stage in enumerate(STAGES):
            write_adapter(self._folder / stage, self.spec, seed)
        return {stage: ModelSource(stage, self._folder / stage, None, stage) for stage in STAGES}

    @cached_property
    def reference(self) -> ReferenceModel:
        return ReferenceModel(self.scale.config, self.weights, self.adapters)

    @cached_property
    def backend(self) -> TritonBackend:
        BACKENDS["triton"].require(self.device)
        return TritonBackend(Model(self.spec, self.weights, [{}, *map(self.reference.adapter, STAGES)]))

    @cached_property
    def runner(self) -> FastRunner:
        """With the default cache for the most jobs, and no prefix caching."""
        settings = Settings(slots=max(self.scale.jobs), prefix_reuse=False, kv_cache_mb=None)
        rotary, hashes = partial(rotary_table, self.scale.config, self.spec), {stage: stage for stage in STAGES}
        return build_fast_runner(settings, BACKENDS["triton"], self.backend, self.spec, rotary, hashes, self.device)

    @cached_property
    def tokenizer(self) -> Any:
        """Trained on Python's standard library, so that grammar masks are made over a vocabulary of real pieces."""
        tokenizer, library = ByteLevelBPETokenizer(), Path(random.__file__).parent
        files = sorted([*library.glob("*.py"), *library.glob("[a-r]*/*.py")])
        texts = (file.read_text("utf-8", "ignore") for file in files)
        tokenizer.train_from_iterator(texts, self.spec.vocabulary, 1, show_progress=False, special_tokens=["</s>"])
        tokenizer.save(file := str(self._folder / "tokenizer.json"))
        return PreTrainedTokenizerFast(tokenizer_file=file, eos_token="</s>")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.spec.vocabulary, [self.tokenizer.eos_token_id])

    def prompt(self, seed: int, length: int) -> str:
        """Words of one token each, a few of which recur, so that there are drafts."""
        words = [piece.decode() for piece in self.vocabulary.pieces if piece[:1] == b" " and piece[1:].isalpha()]
        return "".join(random.Random(seed).choices(words[: 4 * length], k=length))

    def engine(self, slots: int, drafts: bool = False, overlaps: bool = True) -> Engine:
        stages = {stage: stage for stage in STAGES}
        info = EngineInfo.model_construct(
            fingerprints={name: {} for name in (BASE, *STAGES)},
            adapters=stages,
            context_size=self.spec.context,
            compat=False,
        )
        self.runner.slots, defaults = slots, {"top_k": 50, "repetition_penalty": 1}
        self.runner.is_asynchronous = overlaps
        renderer = Renderer(self.tokenizer, MISTRAL)
        return Engine(
            Preparer(info, renderer, self.vocabulary, defaults, drafts, self.runner.cache_tokens), self.runner
        )

    def now(self) -> float:
        """Returns the time after the device has finished all its queued work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        """Returns the median time. On a GPU, the first run is not counted."""
        times = []
        for _ in range(self.scale.repeats + (self.device.type == "cuda")):
            began = self.now()
            work()
            times.append(self.now() - began)
        return statistics.median(times[-self.scale.repeats :])
