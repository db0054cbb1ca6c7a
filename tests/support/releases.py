"""Stage files that name their adapters, as a release's must."""

import json
import re
import shutil

import torch
from safetensors.torch import load_file, save_file

from tests.support.site import STAGE_FILE


def retrain(adapter, seed, scale=0.08):
    """Saves other weights in the adapter's place."""
    file, random = adapter / "adapter_model.safetensors", torch.Generator().manual_seed(seed)
    save_file({key: torch.randn(old.shape, generator=random) * scale for key, old in load_file(file).items()}, file)
    return adapter


def write_stage_project(folder, base, more="", **seeds):
    """Writes the tests' stage file with copies of its adapters, and returns its path.

    Stages in `seeds` are retrained.
    """
    text = re.sub(r"\[stages\.(\w+)\]\n", r'\g<0>adapter = "\1"\n', STAGE_FILE.read_text())
    for stage in re.findall(r"\[stages\.(\w+)\]", text):
        shutil.copytree(base.with_name(stage), folder / stage, dirs_exist_ok=True)
    for stage, seed in seeds.items():
        retrain(folder / stage, seed)
    (folder / "stages.toml").write_text(f"{text}\n{more}")
    return folder / "stages.toml"


def write_one_stage_file(adapter, **keys):
    """Writes a stage file beside the adapter, with `hpi` as its only stage."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"adapter": adapter.name, **keys}.items()]
    (file := adapter.with_suffix(".toml")).write_text("\n".join(['chain = ["hpi"]', "[stages.hpi]", *lines]))
    return file
