from safetensors.torch import load_file
from transformers import Phi3Config

from workup_worker.engine import models
from workup_worker.engine.loading.random_model import RANK, write_adapter


def test_an_adapter_covers_the_whole_of_a_fused_layer(tmp_path):
    config = Phi3Config(hidden_size=128, intermediate_size=192, num_hidden_layers=1, num_attention_heads=2)
    write_adapter(tmp_path, models.describe(config), 0)
    weights = load_file(tmp_path / "adapter_model.safetensors")
    shapes = {key.split(".")[-3]: tuple(each.shape) for key, each in weights.items() if "lora_B" in key}
    assert (shapes["qkv_proj"], shapes["gate_up_proj"]) == ((384, RANK), (384, RANK))
