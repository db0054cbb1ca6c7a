"""The workload that every system gets: AgentClinic cases in the four example stages, under rank-16 adapters."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoTokenizer

from examples.agentclinic import Case, read_cases
from workup.stages import EXAMPLE_FOLDER, EXAMPLE_MODEL, StageConfig
from workup.stages.stage_file import read_stage_file
from workup.system import Settings
from workup.types import Generation
from workup_worker.engine import models
from workup_worker.engine.loading.random_model import write_adapter
from workup_worker.engine.prompt.rendering import Renderer

STAGES = ("hpi", "pe", "ddx", "cdf")


@dataclass
class Workload:
    model: str
    data: Path
    # Holds the adapters, and the same as GGUF files for llama.cpp.
    folder: Path
    # What has been measured on this model so far, by part.
    results: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def cases(self) -> list[Case]:
        """The cases that the example adapters were not trained on, with the findings removed from their histories."""
        cases = read_cases(self.data)[1]
        for case in cases:
            history = {key: value for key, value in json.loads(case.shown["hpi"]).items() if key != "findings"}
            case.shown["hpi"] = case.targets["hpi"] = json.dumps(history, ensure_ascii=False)
        return cases

    @cached_property
    def stage_config(self) -> StageConfig:
        file = read_stage_file(Path(__file__).with_name("stages.toml"))
        for name, stage in file.stages.items():
            stage.adapter = str(self.folder / name)
        return StageConfig(chain=file.chain, stages=file.stages)

    @cached_property
    def jobs(self) -> list[Generation]:
        """Sixteen, each on a case of its own. The first four, one for each stage, are also run one at a time."""
        return [case.generation(STAGES[index % 4], self.stage_config) for index, case in enumerate(self.cases[:16])]

    @cached_property
    def warm_up(self) -> list[Generation]:
        """Other cases, cut to two tokens. They touch every weight, and leave each stage's system prompt cached."""
        jobs = [case.generation(stage, self.stage_config) for case, stage in zip(self.cases[-4:], STAGES, strict=True)]
        return [as_text(job, 2) for job in jobs]

    @cached_property
    def tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.model)

    def tokens(self, job: Generation) -> list[int]:
        return Renderer(self.tokenizer, self.tokenizer.chat_template).render(job).tokens

    def settings(self, **changes: Any) -> Settings:
        return Settings(base_model_id=self.model, **changes)

    def write_adapters(self) -> None:
        spec = models.describe(AutoConfig.from_pretrained(self.model))
        for seed, stage in enumerate(STAGES):
            write_adapter(self.folder / stage, spec, seed)
            if self.model == EXAMPLE_MODEL:
                _embed_trained_adapter(EXAMPLE_FOLDER / stage, self.folder / stage)


def _embed_trained_adapter(trained: Path, wide: Path) -> None:
    """Copies a small trained adapter into the first ranks of the random one, which then gives similar answers."""
    config = json.loads((trained / "adapter_config.json").read_text())
    weights, rank = load_file(wide / "adapter_model.safetensors"), config["r"]
    for name, weight in load_file(trained / "adapter_model.safetensors").items():
        if "lora_A" in name:
            weights[name][:rank] = weight
        else:
            weights[name][:, :rank] = weight.to(torch.float32) * config["lora_alpha"] / rank
    save_file(weights, wide / "adapter_model.safetensors")


def as_text(job: Generation, tokens: int) -> Generation:
    return job.model_copy(update={"format": "text", "json_schema": None, "max_new_tokens": tokens})


def request(job: Generation) -> dict[str, Any]:
    """The body of POST /v1/jobs."""
    fields = {"stage", "messages", "max_new_tokens", "do_sample", "seed", "logit_bias"}
    body = job.model_dump(include=fields, exclude_none=True)
    body |= {"temperature": job.temperature, "top_p": job.top_p, "response_format": job.format, "on_cut": "report"}
    return body | ({"schema": json.loads(job.json_schema)} if job.json_schema else {})


def timing(seconds: float, prompt_tokens: list[int], tokens: list[int]) -> dict[str, Any]:
    return {"seconds": round(seconds, 2), "prompt_tokens": sum(prompt_tokens), "tokens": tokens}
