"""The contents of a release: a stage file and everything that it refers to, so that it depends on no local folder."""

import json
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workup.stages.config import StageConfig
from workup.stages.stage_file import ADAPTER_TEMPLATE, StageFile, stage_file_problems
from workup.types import BASE, ReleaseName, Sha256, hash_structure, hash_text, limits

AdapterFileName = Literal[
    "adapter_config.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "workup_lineage.json",
]
ADAPTER_CONFIG_FILE: AdapterFileName = "adapter_config.json"
# Lists the jobs that the adapter was trained on. `workup train` writes it.
LINEAGE_FILE: AdapterFileName = "workup_lineage.json"
# In order of preference.
WEIGHTS_FILES: tuple[AdapterFileName, ...] = ("adapter_model.safetensors", "adapter_model.bin")


class StoredFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sha256: Sha256 = Field(description="The hash of the whole file.")
    pieces: list[Sha256] = Field(description="The hashes of the file's pieces, in order.")


class AdapterFiles(BaseModel):
    model_config = ConfigDict(extra="forbid")

    files: dict[AdapterFileName, StoredFile] = Field(description="The adapter's files, by name.")
    commit: str | None = Field(
        default=None,
        pattern=r"^[0-9a-f]{40}$",
        description="The Hugging Face Hub commit, if the adapter was downloaded from there.",
    )

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if ADAPTER_CONFIG_FILE not in self.files or len(self.files.keys() & WEIGHTS_FILES) != 1:
            raise ValueError(f"an adapter has {ADAPTER_CONFIG_FILE}, and one of {' and '.join(WEIGHTS_FILES)}")
        return self

    @property
    def hashes(self) -> dict[str, str]:
        return {name: file.sha256 for name, file in self.files.items()}

    @property
    def sha256(self) -> str:
        """The adapter's hash in an engine fingerprint.

        Chat templates are left out, since they are hashed separately.
        """
        return hash_structure(
            {name: each for name, each in self.hashes.items() if name in (ADAPTER_CONFIG_FILE, *WEIGHTS_FILES)}
        )


class ReleaseDefinition(StageFile):
    """A release's stages and adapters. A stage's `adapter` is `base`, or only records where its files came from."""

    adapters: dict[str, AdapterFiles] = Field(default={}, description="Each stage's adapter files, by stage name.")
    chat_templates: dict[str, str] = Field(
        default={}, description="The text of each stage's own Jinja chat template, by stage name."
    )
    example: bool = Field(
        default=False, description="Whether these are the example adapters. Only the initial release can set it."
    )
    takes_cases: bool = Field(
        default=True, description="False if the adapters have no stage file. Only the initial release can set it."
    )
    on_vllm: bool = Field(
        default=False,
        description="Whether the adapters are on a vLLM server, so that the release has only their names.",
    )

    @model_validator(mode="after")
    def _validate(self) -> Self:
        named = {name for name, stage in self.stages.items() if stage.adapter not in (None, BASE)}
        if self.adapters.keys() != (set() if self.on_vllm else named):
            raise ValueError("`adapters` must have the files of each stage that names an adapter, and no others")
        chosen = {name: stage.chat_template for name, stage in self.stages.items() if stage.chat_template}
        if chosen.keys() & self.chat_templates or not {*chosen.values()} <= {ADAPTER_TEMPLATE, BASE}:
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
        """Does not depend on file locations.

        Stage values are hashed as JSON text, since a schema's key order matters.
        """
        stages = []
        for name, stage in self.stages.items():
            keys = stage.model_dump(by_alias=True, exclude_defaults=True)
            keys["adapter"] = self.adapters[name].hashes if name in self.adapters else stage.adapter
            stages.append([name, {key: _digest(key, value) for key, value in keys.items()}])
        return hash_structure(
            self.model_dump(exclude={"stages", "adapters"}, exclude_defaults=True) | {"stages": stages}
        )

    def stage_config(self) -> StageConfig:
        on_base = {name for name, stage in self.stages.items() if stage.adapter == BASE}
        stages = {
            name: stage.model_copy(update={"adapter": None} if name in on_base else {})
            for name, stage in self.stages.items()
        }
        shared = self.model_dump(include={"chain", "chains", "lists", "note", "example", "takes_cases"})
        return StageConfig(**shared, stages=stages, on_base=on_base)


def _digest(key: str, value: object) -> str:
    return hash_text(json.dumps(value, sort_keys=key != "schema"))


class NewRelease(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: ReleaseName = Field(description="The release's name. It can never be reused for different contents.")
    definition: ReleaseDefinition = Field(
        description="The stages, and the hashes of the adapter pieces that were uploaded."
    )

    @model_validator(mode="after")
    def _validate_stages(self) -> Self:
        if problem := next(iter(stage_file_problems(self.definition)), None):
            raise ValueError(problem)
        return self
