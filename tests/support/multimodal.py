"""Tiny random models of real architectures that see and hear, laid out as `build_tiny_mistral` lays out its own."""

from pathlib import Path

from tests.support.tiny import STAGES, build_tokenizer

_TEXT = {
    **{"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2},
    **{"num_key_value_heads": 2, "max_position_embeddings": 4096, "initializer_range": 0.1},
    **{"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0},
}
_VISION = {
    **{"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2},
    **{"image_size": 32, "patch_size": 8},
}


def _tokenizer(kind, placeholder, *tokens):
    tokenizer = build_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": list(tokens), "pad_token": "<unk>"})
    tokenizer.chat_template = (
        "{{ bos_token }}{% for message in messages %}{{ message.role }}: "
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{% if part.type == '{kind}' %}}{placeholder}{{% elif part.type == 'text' %}}{{{{ part.text }}}}{{% endif %}}"
        "{% endfor %}{% endif %}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )
    return tokenizer


def _save(base, make, processor, stages):
    import peft
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        (model := make().to(torch.bfloat16)).save_pretrained(base)
        processor.save_pretrained(base)
        model.name_or_path = str(base)
        for stage in stages:
            lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
            (tuned := peft.get_peft_model(model, lora)).save_pretrained(base.parent / stage)
            tuned.unload()
            vars(model).pop("peft_config", None)
    return base


def build_tiny_vlm(folder: Path) -> Path:
    """SmolVLM's architecture, with an adapter for each stage on both its towers."""
    import transformers as hf

    tokenizer = _tokenizer(
        "image", "<image>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"
    )
    sides = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
    pictures = hf.Idefics3ImageProcessorPil(do_image_splitting=False, **sides)
    processor = hf.Idefics3Processor(pictures, tokenizer, image_seq_len=4, chat_template=tokenizer.chat_template)
    config = hf.Idefics3Config(
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **_TEXT},
        vision_config=_VISION,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    return _save(folder / "tiny-vlm", lambda: hf.Idefics3ForConditionalGeneration(config), processor, STAGES)


def build_tiny_listener(folder: Path) -> Path:
    import transformers as hf

    tokens = "<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"
    tokenizer = _tokenizer("audio", "".join(tokens), *tokens)
    processor = hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(16), tokenizer, tokenizer.chat_template)
    config = hf.Qwen2AudioConfig(
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), **_TEXT},
        audio_config={
            **{"d_model": 64, "encoder_ffn_dim": 64, "encoder_layers": 1, "encoder_attention_heads": 2},
            **{"num_mel_bins": 16, "initializer_range": 0.2},
        },
        audio_token_index=tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    )
    return _save(folder / "tiny-listener", lambda: hf.Qwen2AudioForConditionalGeneration(config), processor, ())


def load_reference_model(base, adapter=None):
    """The processor and the NF4 model, as a user of transformers and PEFT loads them."""
    import peft
    import torch
    import transformers as hf

    from workup_worker.engine.runners.plain import nf4_config

    options = {"dtype": torch.bfloat16, "quantization_config": nf4_config(torch.bfloat16), "device_map": "cpu"}
    model = hf.AutoModelForMultimodalLM.from_pretrained(base, **options)
    for layer in model.modules():
        # bitsandbytes' fused kernel raises at other shapes.
        if hasattr(layer, "support_avx512bf16_for_cpu") and (layer.out_features % 32 or layer.in_features % 64):
            layer.support_avx512bf16_for_cpu = False
    return hf.AutoProcessor.from_pretrained(base), peft.PeftModel.from_pretrained(model, adapter) if adapter else model


def reference_tokens(loaded, messages, **media):
    """The prompt's tokens and the next twelve."""
    processor, model = loaded
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = processor(text=[text], **media, add_special_tokens=False, return_tensors="pt").to(model.dtype)
    return model.generate(**inputs, max_new_tokens=12, do_sample=False)[0].tolist()


def build_tiny_gemma(folder: Path) -> Path:
    """MedGemma's architecture, with a `pe` adapter on both its towers."""
    import transformers as hf

    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    _tokenizer("image", names["boi_token"], *names.values()).save_pretrained(base := folder / "tiny-gemma")
    tokenizer = hf.AutoTokenizer.from_pretrained(base, **names)
    pictures = hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    processor = hf.Gemma3Processor(pictures, tokenizer, tokenizer.chat_template, image_seq_length=4)
    config = hf.Gemma3Config(
        text_config={"vocab_size": len(tokenizer), "head_dim": 32, **_TEXT},
        vision_config=_VISION,
        mm_tokens_per_image=4,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )

    def make():
        model = hf.Gemma3ForConditionalGeneration(config)
        model.model.multi_modal_projector.mm_input_projection_weight.data.normal_()
        return model

    return _save(base, make, processor, ["pe"])
