"""An adapter that is loaded beside running jobs gives the bytes of one that a start loads, and changes no others."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.engines import edit_json, job
from tests.support.models import describe, make_adapter
from tests.support.releases import retrain, write_one_stage_file
from workup.errors import SetupError
from workup.stages.bundle import read_bundle
from workup_worker.engine import Run, host_releases, load_generator
from workup_worker.engine.releases import adapter_cache

WAYS = {"cpu": {"backend": "cpu"}, "torch": {"backend": "torch", "quantization": "none"}, "plain": {"runner": "plain"}}


def start(base, adapters, way, **settings):
    settings, stage_config = describe(base, adapters, slots=2, **WAYS[way], **settings)
    generator = load_generator(settings, stage_config)
    return SimpleNamespace(way=way, generator=generator, host=host_releases(settings, stage_config, generator))


@pytest.fixture(scope="module", params=WAYS)
def worker(request, tiny_mistral):
    """It starts with `pe`, and its budget holds no other adapter that is not in use."""
    return start(tiny_mistral, {"pe": tiny_mistral.with_name("pe")}, request.param, adapter_memory_mb=0)


def opened(worker, adapter, **keys):
    bundle = read_bundle(write_one_stage_file(adapter, **keys))
    return worker.host.open(bundle.definition, bundle.piece)


def begin(worker, stages, stage, tokens=2):
    asked = job(stage=stage, max_new_tokens=tokens, logprobs=2, logit_bias={"2": -100})
    worker.generator.start(run := Run(), stages.prepare(asked), False, 0)
    return run


def result(run):
    assert run.done.wait(120)
    return run.last.result


def write(worker, release):
    with release.holding("hpi"):
        return result(begin(worker, release, "hpi"))


def test_it_gives_the_bytes_and_the_fingerprint_of_a_start_and_changes_no_other_job(worker, tiny_mistral, copy_of):
    # Of a higher rank than any so far, and on a worker that starts with no adapter at all.
    adapter, bare = copy_of("ddx"), start(tiny_mistral, {}, worker.way, adapter_memory_mb=0)
    started = start(tiny_mistral, {"hpi": adapter}, worker.way)
    expected = result(begin(started, started.generator, "hpi"))
    long = {"cpu": 200, "torch": 8, "plain": 2}[worker.way]
    for each, stage in (worker, "pe"), (bare, "base"):
        before, during = result(begin(each, each.generator, stage, long)), begin(each, each.generator, stage, long)
        release = opened(each, adapter)
        assert write(each, release) == expected != result(begin(each, each.generator, "base"))
        assert release.preparer.info.fingerprints["hpi"] == started.generator.info.fingerprints["hpi"]

        each.host.adapter_cache.trim()
        assert each.host.adapter_cache.loaded == []
        assert result(during) == before == result(begin(each, each.generator, stage, long))
        shutil.rmtree(release.adapters["hpi"].folder)
        assert write(each, release) == expected


def test_a_bad_adapter_is_refused_by_name_and_changes_no_other_job(worker, copy_of):
    before = [result(begin(worker, worker.generator, stage)) for stage in ("pe", "base")]
    foreign, diverged, misshapen, cut, biased = (copy_of("hpi", name) for name in "abcde")
    edit_json(foreign / "adapter_config.json", base_model_name_or_path="another/model")
    retrain(diverged, 1, float("nan"))
    edit_json(misshapen / "adapter_config.json", r=5)
    (cut / "adapter_model.safetensors").write_bytes(b"half a file")
    weights = load_file(file := biased / "adapter_model.safetensors")
    save_file(weights | {"base_model.model.model.norm.weight": torch.zeros(128)}, file)
    causes = {
        foreign: "was trained on another/model",
        diverged: "not numbers",
        misshapen: "the shape of",
        cut: "cannot read adapter_model.safetensors",
        biased: "model.norm.weight",
    }
    for adapter, cause in causes.items():
        with pytest.raises(SetupError, match=cause):
            write(worker, opened(worker, adapter))
    worker.host.adapter_cache.trim()
    assert worker.host.adapter_cache.loaded == []
    assert [result(begin(worker, worker.generator, stage)) for stage in ("pe", "base")] == before


def test_a_first_adapter_that_fails_leaves_the_plain_model_as_it_was_and_dora_loads(tiny_mistral, copy_of, tmp_path):
    bare = start(tiny_mistral, {}, "plain", quantization="none")
    before, misshapen = result(begin(bare, bare.generator, "base")), copy_of("hpi")
    edit_json(misshapen / "adapter_config.json", r=5)
    with pytest.raises(SetupError, match=f"The hpi adapter {misshapen} cannot be loaded"):
        write(bare, opened(bare, misshapen))
    assert result(begin(bare, bare.generator, "base")) == before

    dora = make_adapter(tiny_mistral, tmp_path / "dora", use_dora=True)
    started = start(tiny_mistral, {"hpi": dora}, "plain", quantization="none")
    assert write(bare, opened(bare, dora)) == result(begin(started, started.generator, "hpi")) != before


def test_a_release_has_its_own_chat_template_and_a_changed_copy_is_replaced(tiny_mistral, copy_of, tmp_path):
    worker = start(tiny_mistral, {}, "cpu", adapter_memory_mb=0)
    (tmp_path / "own.jinja").write_text("{% for message in messages %}Q: {{ message.content }} A:{% endfor %}")
    usual, own = opened(worker, adapter := copy_of("hpi")), opened(worker, adapter, chat_template="own.jinja")
    assert own.preparer.renderer.render(job(stage="hpi")).text == "Q: hi A:"
    assert own.preparer.info.fingerprints["hpi"] != usual.preparer.info.fingerprints["hpi"]
    first = write(worker, own)
    worker.host.adapter_cache.trim()
    retrain(copy := own.adapters["hpi"].folder, 5)
    assert write(worker, own) == first != write(worker, usual)
    assert (copy / "adapter_model.safetensors").read_bytes() == (adapter / "adapter_model.safetensors").read_bytes()


def test_idle_adapters_go_least_recently_used_first_and_a_held_one_stays(monkeypatch):
    monkeypatch.setattr(adapter_cache, "MAX_IDLE_ADAPTERS", 2)
    gone, sizes = [], {"a": 1, "b": 1, "c": 1, "large": 10}
    loader = SimpleNamespace(load=lambda adapters: {name: sizes[name] for name in adapters}, unload=gone.extend)
    kept = adapter_cache.AdapterCache(loader, {}, budget_bytes=10)

    def holding(name):
        return kept.holding({name: SimpleNamespace(sha256=name)}, lambda stage: None)

    for name in "abac":
        with holding(name):
            assert not gone
    kept.trim()
    assert (gone, kept.loaded) == (["b"], ["a", "c"])
    with holding("a"), holding("large"):
        assert (gone, kept.loaded) == (["b", "c"], ["a", "large"])
