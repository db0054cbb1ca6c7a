"""Pictures and sound reach the model as transformers' own processor and `generate` would bring them."""

import shutil

import numpy as np
import pytest
from transformers import AutoProcessor

from tests.support import media as made
from tests.support.engines import job, load, run, stage_adapters
from tests.support.multimodal import build_tiny_listener, load_reference_model, reference_tokens
from workup.errors import JobError

PICTURE, SOUND = {"type": "image"}, {"type": "audio"}


def tokens(engine, messages, **options):
    (updates,) = run(engine, job(messages=messages, max_new_tokens=12, **options))
    assert updates[-1].result, updates[-1].error
    return updates[-1].sequence.tokens


@pytest.fixture(scope="module")
def seeing(tiny_vlm, tmp_path_factory):
    return load(stage_adapters(tiny_vlm), base_model_id=str(tiny_vlm), cache_dir=tmp_path_factory.mktemp("cache"))


def test_pictures_pages_and_frames_give_transformers_tokens_under_an_adapter(seeing, tiny_vlm):
    first, second = made.noise(seed=1), made.disc("red")
    assert seeing.info.media == ["image", "pdf", "video", "embeddings"]
    ours = tokens(seeing, made.chat("Left", made.image_part(first), "right", made.image_part(second)), stage="pe")
    theirs = made.chat("Left", PICTURE, "right", PICTURE)
    assert ours == reference_tokens(
        load_reference_model(tiny_vlm, tiny_vlm.parent / "pe"), theirs, images=[[first, second]]
    )
    assert ours != tokens(
        seeing, made.chat("Left", made.image_part(second), "right", made.image_part(first)), stage="pe"
    )
    for part in (made.pdf_part(made.pdf(first, second)), made.video_part(made.video([first, second]))):
        assert seeing.preparer.renderer.render(job(messages=made.chat(part))).text.count("<image>") == 2


def test_the_input_hash_covers_the_pixels_whatever_file_held_them(seeing):
    def input_sha256(colour, form):
        return seeing.prepare(
            job(messages=made.chat(made.image_part(made.saved(made.disc(colour), form))))
        ).input_sha256

    assert input_sha256("red", "PNG") == input_sha256("red", "TIFF") != input_sha256("blue", "PNG")


def test_a_picture_keeps_its_place_when_turns_are_joined_for_the_template(tiny_vlm, tmp_path):
    template = (
        (tiny_vlm / "chat_template.jinja")
        .read_text()
        .replace(" in messages", " in messages if message.role != 'system'")
    )
    (tmp_path / "no-system.jinja").write_text(template)
    engine = load(base_model_id=str(tiny_vlm), chat_template=tmp_path / "no-system.jinja")
    messages = [{"role": "system", "content": "Be brief."}, *made.chat(made.image_part(made.noise()), "What?")]
    assert (
        engine.preparer.renderer.render(job(messages=messages)).text
        == "<s>user: Be brief.\n\n<image>\nWhat?</s>assistant:"
    )


def test_a_typed_placeholder_is_text_alone_and_refused_beside_a_picture(seeing):
    placeholder = AutoProcessor.from_pretrained(seeing.info.base_model_id).image_token_id
    assert placeholder not in seeing.prepare(job("See <image>.")).tokens
    with pytest.raises(JobError, match="control token"):
        seeing.prepare(job(messages=made.chat("See <image>.", made.image_part(made.noise()))))


def test_a_kind_that_the_model_cannot_take_is_refused_by_name(seeing, plain_engine):
    with pytest.raises(JobError, match=r"cannot be given audio\. It takes: text, images, PDFs, video"):
        seeing.prepare(job(messages=made.chat(made.audio_part(made.audio(made.tone(0.1))))))
    with pytest.raises(JobError, match="cannot be given images"):
        plain_engine.prepare(job(messages=made.chat(made.image_part(made.noise()))))


def test_the_fingerprint_covers_the_processor(seeing, tiny_vlm, tmp_path):
    config = shutil.copytree(tiny_vlm, tmp_path / "copy") / "processor_config.json"
    config.write_text(config.read_text().replace("0.5", "0.4"))
    others = [load(base_model_id=str(config.parent)), load(base_model_id=str(tiny_vlm), video_frames=2)]
    assert len({engine.info.fingerprints["base"]["processor_sha256"] for engine in (seeing, *others)}) == 3


def test_audio_gives_transformers_tokens_and_is_never_silently_truncated(tmp_path):
    engine = load(base_model_id=str(base := build_tiny_listener(tmp_path)))
    assert engine.info.media == ["audio", "embeddings"]
    heard = []
    for samples in (made.tone(6, 220), made.tone(6, 3000)):
        heard.append(tokens(engine, made.chat(made.audio_part(made.audio(samples)), "What is it?")))
        sound = {"audio": [(samples / 32768).astype(np.float32)], "sampling_rate": 16_000}
        assert heard[-1] == reference_tokens(load_reference_model(base), made.chat(SOUND, "What is it?"), **sound)
    assert heard[0] != heard[1]
    with pytest.raises(JobError, match=r"would ignore the end of 31\.0 seconds"):
        engine.prepare(job(messages=made.chat(made.audio_part(made.audio(made.tone(31))))))
