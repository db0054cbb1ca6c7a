"""The quick reader gives the bytes that PEFT's own loader gives."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.models import describe, make_adapter
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference import ReferenceModel
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.releases import lora_reader
from workup_worker.engine.runners.paged.supported import supported_spec

KINDS = {
    "patterns": (torch.float32, {"rank_pattern": {"q_proj": 3}, "alpha_pattern": {"up_proj": 5}, "use_rslora": True}),
    "one layer": (torch.float16, {"target_modules": ["v_proj", "k_proj"], "layers_to_transform": [1], "lora_alpha": 7}),
    "pickled": (torch.bfloat16, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_reader_reads_what_peft_reads(kind, tiny_mistral, tmp_path, monkeypatch):
    dtype, options = KINDS[kind]
    file = make_adapter(tiny_mistral, tmp_path / "hpi", **options) / "adapter_model.safetensors"
    save_file(tensors := {key: tensor.to(dtype) for key, tensor in load_file(file).items()}, file)
    if kind == "pickled":
        torch.save(tensors, file.with_suffix(".bin"))
        file.unlink()
    else:
        monkeypatch.delattr("workup_worker.engine.loading.reference.ReferenceModel")
    settings, stage_config = describe(tiny_mistral, {"hpi": file.parent})
    config, _ = supported_spec(sources := resolve_sources(settings, stage_config))
    weights = Checkpoint(settings, sources, tied=False)
    expected = ReferenceModel(config, weights, sources.adapters).adapter("hpi")
    found = lora_reader.read_adapter(config, weights, "hpi", sources.adapters["hpi"])
    assert found and found.keys() == expected.keys()
    for name, lora in expected.items():
        assert torch.equal(found[name].down, lora.down) and torch.equal(found[name].up, lora.up)
