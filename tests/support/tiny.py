"""A tiny random Mistral with four adapters: the production model's code path, in milliseconds."""

import json
import string
from pathlib import Path

STAGES = ("hpi", "pe", "ddx", "cdf")

# Like Mistral-7B-Instruct-v0.2's first template: no system role, and turns must alternate.
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if (message['role'] == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Conversation roles must alternate user/assistant/user/assistant/...') }}{% endif %}"
    "{% if message['role'] == 'user' %}{{ '[INST] ' + message['content'] + ' [/INST]' }}"
    "{% elif message['role'] == 'assistant' %}{{ ' ' + message['content'] + eos_token }}"
    "{% else %}{{ raise_exception('Only user and assistant roles are supported!') }}{% endif %}{% endfor %}"
)

_WORDS = (
    "▁the ▁and ▁of ▁in ▁a ▁with ▁no ▁for ▁to ▁is ▁hi ▁Pain ▁pain ▁chest ▁fever ▁cough ▁patient ▁days ▁take ▁twice "
    '▁daily ▁history ▁exam ▁test ▁left ▁right ▁[ INST ▁{" ▁" ": ", "} "] {" [" ▁true ▁false ing ed er ▁▁'
)


def build_tokenizer():
    """SentencePiece-style: a mark for the space, one added before the text, and a token for every byte."""
    from transformers import LlamaTokenizer

    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", *string.ascii_letters, *string.digits, *string.punctuation]
    merges = []
    for word in _WORDS.split():
        for end in range(2, len(word) + 1):
            if word[:end] not in pieces:
                pieces.append(word[:end])
                merges.append((word[: end - 1], word[end - 1]))
    pieces += [f"▁w{number}" for number in range(512 - len(pieces))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = LlamaTokenizer(vocab=vocabulary, merges=merges, add_bos_token=True, model_max_length=4096)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def build_tiny_mistral(folder: Path) -> Path:
    """Writes `tiny-mistral` and an adapter for each stage into `folder`. Returns the base's path."""
    import torch
    from safetensors.torch import save_file
    from transformers import MistralConfig, MistralForCausalLM

    base = Path(folder) / "tiny-mistral"
    tokenizer = build_tokenizer()
    config = MistralConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        sliding_window=4096,
        # As in BioMistral's config.
        use_cache=False,
        # Large enough that the prompt and the adapter change the greedy text.
        initializer_range=0.1,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = MistralForCausalLM(config).to(torch.bfloat16)
    model.save_pretrained(base)
    tokenizer.save_pretrained(base)

    linears = {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}
    for seed, (stage, rank) in enumerate(zip(STAGES, (8, 4, 16, 8), strict=True), 1):
        random = torch.Generator().manual_seed(seed)
        weights = {}
        for name, layer in linears.items():
            for half, shape in (("A", (rank, layer.in_features)), ("B", (layer.out_features, rank))):
                weights[f"base_model.model.{name}.lora_{half}.weight"] = torch.randn(shape, generator=random) * 0.08
        adapter = Path(folder) / stage
        adapter.mkdir(exist_ok=True)
        save_file(weights, adapter / "adapter_model.safetensors")
        settings = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": str(base),
            "r": rank,
            "lora_alpha": 2 * rank,
            "target_modules": sorted({name.rpartition(".")[2] for name in linears}),
        }
        (adapter / "adapter_config.json").write_text(json.dumps(settings, indent=2))
    return base
