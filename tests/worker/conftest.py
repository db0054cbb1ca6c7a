import shutil

import pytest

from tests.support.engines import SMOL, load, stage_adapters


@pytest.fixture(scope="session")
def plain_engine(tiny_mistral, tmp_path_factory):
    """The tiny Mistral and its four adapters, in NF4 on the plain runner."""
    cache = tmp_path_factory.mktemp("cache")
    return load(stage_adapters(tiny_mistral), base_model_id=str(tiny_mistral), cache_dir=cache)


@pytest.fixture(scope="session")
def smol_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(params=["mistral", "smol"])
def tokenizer(request):
    """One in SentencePiece's style, and a byte-level one."""
    return request.getfixturevalue(f"{request.param}_tokenizer")


@pytest.fixture
def copy_of(tiny_mistral, tmp_path):
    """Copies `tiny-mistral` or one of its adapters, for a test to spoil."""
    return lambda name, to=None: shutil.copytree(tiny_mistral.parent / name, tmp_path / (to or name))
