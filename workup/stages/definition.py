"""What a release holds: a stage file with all that it refers to, so that it depends on no folder."""

import json
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workup.stages.file import ADAPTER, StageFile, problems
from workup.stages.lineup import Lineup
from workup.types import BASE, ReleaseName, Sha256, hash_structure, hash_text, limits

FileName = Literal[
    "adapter_config.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "workup_lineage.json",
]
CONFIG: FileName = "adapter_config.json"
# Which jobs it was trained on. `workup train` writes it.
LINEAGE: FileName = "workup_lineage.json"
# In order of preference.
WEIGHTS: tuple[FileName, ...] = ("adapter_model.safetensors", "adapter_model.bin")


class StoredFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sha256: Sha256
    pieces: list[Sha256] = Field(description="The hashes of its parts, in order.")


class AdapterFiles(BaseModel):
    model_config = ConfigDict(extra="forbid")

    files: dict[FileName, StoredFile]
    commit: str | None = Field(default=None, pattern=r"^[0-9a-f]{40}$", description="The Hub's, if it came from there.")

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if CONFIG not in self.files or len(self.files.keys() & WEIGHTS) != 1:
            raise ValueError(f"an adapter has {CONFIG}, and one of {' and '.join(WEIGHTS)}")
        return self

    @property
    def hashes(self) -> dict[str, str]:
        return {name: file.sha256 for name, file in self.files.items()}

    @property
    def sha256(self) -> str:
        """As in a fingerprint, which covers a chat template by itself."""
        return hash_structure({name: each for name, each in self.hashes.items() if name in (CONFIG, *WEIGHTS)})


class Definition(StageFile):
    """A stage's `adapter` here is `base`, or only says where its files came from."""

    adapters: dict[str, AdapterFiles] = Field(default={}, description="By stage.")
    chat_templates: dict[str, str] = Field(default={}, description="The text of a stage's own Jinja file.")
    # As a `Lineup`'s. Only the initial release can differ from these.
    example: bool = False
    takes_cases: bool = True
    # Its adapters are those of a vLLM server, so it names them and has none of their files.
    on_vllm: bool = False

    @model_validator(mode="after")
    def _whole(self) -> Self:
        named = {name for name, stage in self.stages.items() if stage.adapter not in (None, BASE)}
        if self.adapters.keys() != (set() if self.on_vllm else named):
            raise ValueError("`adapters` must have the files of each stage that names an adapter, and no others")
        chosen = {name: stage.chat_template for name, stage in self.stages.items() if stage.chat_template}
        if chosen.keys() & self.chat_templates or not {*chosen.values()} <= {ADAPTER, BASE}:
            raise ValueError("a stage's `chat_template` is adapter or base, or its text is in `chat_templates`")
        if self.chat_templates.keys() - self.stages:
            raise ValueError("`chat_templates` names a stage that is not in `stages`")
        if sum(len(file.pieces) for file in self._files) > limits.RELEASE_PIECES:
            raise ValueError(f"a release's files may have {limits.RELEASE_PIECES} pieces at most")
        return self

    @property
    def _files(self) -> list[StoredFile]:
        return [file for adapter in self.adapters.values() for file in adapter.files.values()]

    @property
    def pieces(self) -> set[str]:
        return {piece for file in self._files for piece in file.pieces}

    @property
    def sha256(self) -> str:
        """The same wherever its files lay. A stage is in it as text, since the order within a schema counts."""
        stages = []
        for name, stage in self.stages.items():
            keys = stage.model_dump(by_alias=True, exclude_defaults=True)
            keys["adapter"] = self.adapters[name].hashes if name in self.adapters else stage.adapter
            stages.append([name, {key: _digest(key, value) for key, value in keys.items()}])
        return hash_structure(
            self.model_dump(exclude={"stages", "adapters"}, exclude_defaults=True) | {"stages": stages}
        )

    def lineup(self) -> Lineup:
        on_base = {name for name, stage in self.stages.items() if stage.adapter == BASE}
        stages = {
            name: stage.model_copy(update={"adapter": None} if name in on_base else {})
            for name, stage in self.stages.items()
        }
        shared = self.model_dump(include={"chain", "chains", "lists", "note", "example", "takes_cases"})
        return Lineup(**shared, stages=stages, on_base=on_base)


def _digest(key: str, value: object) -> str:
    return hash_text(json.dumps(value, sort_keys=key != "schema"))


class NewRelease(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: ReleaseName
    definition: Definition

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if problem := next(iter(problems(self.definition)), None):
            raise ValueError(problem)
        return self
