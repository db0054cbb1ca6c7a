"""The options and plan of a `workup train` run, and the lineage that it records with an adapter."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from workup.types import limits

# Until a run ends, a work folder inside its output holds its plan, the starting release and its checkpoints.
WORK_FOLDER, PLAN_FILE, START_FOLDER = ".training", "plan.json", "start"


class Lineage(BaseModel):
    """The jobs that an adapter was trained on, including those of the adapters that it was continued from."""

    jobs: list[Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]] = Field(max_length=limits.LINEAGE_JOBS, fail_fast=True)


class TrainingOptions(BaseModel):
    """A run is resumed only if these are the same."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    dataset_sha256: str
    stages: list[str]
    release: str | None = None
    from_scratch: bool = False
    activated: bool = False
    invocation: str | None = Field(default=None, pattern=r"\S")
    rank: int | None = Field(default=None, ge=1, le=512)
    epochs: float = Field(gt=0, le=1_000)
    learning_rate: float = Field(gt=0, le=1)
    batch_size: int = Field(ge=1, le=4_096)
    held_out: float = Field(ge=0, le=0.5)
    seed: int = Field(ge=0, lt=2**32)


class TrainingPlan(BaseModel):
    options: TrainingOptions
    dataset: Path
    encoding: str | None
    # The values that the server's workers use. This machine's own settings override them.
    base_model_id: str | None = None
    quantization: str | None = None
