"""A real vision model, behind the API."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from tests.support import media as made
from tests.support.multimodal import load_reference_model, reference_tokens
from tests.support.site import Site
from tests.support.tiny import STAGES

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ONE_TILE = {"do_image_splitting": False}
QUESTION = "What colour is the circle?"


class Seen(BaseModel):
    colour: Literal["red", "green", "blue"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny_mistral):
    bare = {"BASE_MODEL_ID": SMOLVLM, **{f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}}
    with Site(tmp_path_factory.mktemp("vision"), tiny_mistral, **bare) as site:
        site.start_api()
        site.start_worker(WORKUP_PROCESSOR_OPTIONS=json.dumps(ONE_TILE))
        yield site


def test_it_writes_transformers_greedy_text(site):
    picture, loaded = made.disc("red"), load_reference_model(SMOLVLM)
    job = site.job(
        stage="base", messages=made.chat(made.image_part(picture), QUESTION), response_format="text", max_new_tokens=12
    )
    tokens = reference_tokens(loaded, made.chat({"type": "image"}, QUESTION), images=[[picture]], **ONE_TILE)
    text = loaded[0].decode(tokens[job["result"]["prompt_tokens"] :], skip_special_tokens=True).strip()
    assert job["result"]["text"] == text and "red" in text.lower()


@pytest.mark.parametrize(
    ("colour", "part"),
    [
        ("red", lambda disc: made.image_part(disc)),
        ("green", lambda disc: made.video_part(made.video([disc, disc]))),
        ("blue", lambda disc: made.pdf_part(made.pdf(made.disc("white"), disc))),
    ],
    ids=["image", "video", "second page"],
)
def test_it_tells_pictures_apart_under_a_schema(site, colour, part):
    client, messages = (
        openai.OpenAI(base_url=f"{site.url}/v1", api_key="none"),
        made.chat(part(made.disc(colour)), QUESTION),
    )
    reply = client.chat.completions.parse(model="base", messages=messages, response_format=Seen, temperature=0)
    assert reply.choices[0].message.parsed.colour == colour
