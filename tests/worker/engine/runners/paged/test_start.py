"""What happens at start: the weights on disk, the self-check and the choice of runner."""

import os
import subprocess
import sys

import psutil
import pytest
import torch
from bitsandbytes import functional
from safetensors.torch import load_file, save_file

from tests.support.models import describe, load, make_adapter, make_base, sibling_adapters, solo_logits, tokens
from workup.errors import SetupError
from workup_worker.engine import load_engine
from workup_worker.engine.backends import BACKENDS
from workup_worker.engine.backends.cpu.backend import CpuBackend
from workup_worker.engine.loading import reference
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.loading.tensor_cache import TensorCache
from workup_worker.engine.models import Lora
from workup_worker.engine.runners.paged import load as loading
from workup_worker.engine.runners.paged.selfcheck import same_bytes
from workup_worker.engine.types import Chunk


def test_a_second_start_quantises_nothing_and_gives_the_same_bytes(tmp_path, monkeypatch):
    base = make_base(tmp_path)
    first = solo_logits(load(base, {}), None, tokens(20))
    monkeypatch.delattr("bitsandbytes.functional.quantize_4bit")
    assert same_bytes(solo_logits(load(base, {}), None, tokens(20)), first)


@pytest.mark.parametrize(
    "damage",
    [lambda body: body[: len(body) // 2], lambda body: b"", lambda body: body[:-9] + bytes([body[-9] ^ 1]) + body[-8:]],
    ids=["cut short", "empty", "one bit"],
)
def test_damaged_weights_on_disk_are_made_again(tmp_path, damage):
    base = make_base(tmp_path)
    first = solo_logits(load(base, {}), None, tokens(20))
    files = {file: file.read_bytes() for file in tmp_path.glob("fast-cache/weights/*/*_proj")}
    for file, body in files.items():
        file.write_bytes(damage(body))
    assert same_bytes(solo_logits(load(base, {}), None, tokens(20)), first)
    assert len(files) == 14 and all(file.read_bytes() == body for file, body in files.items())


def test_a_write_that_was_cut_off_is_neither_read_nor_left_behind(tmp_path):
    (tmp_path / "entry.partial").write_bytes(b"half of an entr")
    assert TensorCache(tmp_path).get_or_create("entry", lambda: {"x": torch.ones(3)})["x"].tolist() == [1, 1, 1]
    assert [file.name for file in tmp_path.iterdir()] == ["entry"]


def test_only_a_changed_adapter_goes_through_peft_again(tmp_path, monkeypatch):
    base, loaded, attach = make_base(tmp_path), [], reference.load_adapter
    adapters = {stage: make_adapter(base, tmp_path / stage, seed) for seed, stage in enumerate(("hpi", "pe"))}
    before = load(base, adapters)
    make_adapter(base, adapters["pe"], seed=2)
    monkeypatch.setattr(reference, "load_adapter", lambda *given: loaded.append(given[1]) or attach(*given))
    after = load(base, adapters)
    assert loaded == ["pe"]
    assert [
        same_bytes(solo_logits(before, stage, tokens(9)), solo_logits(after, stage, tokens(9))) for stage in adapters
    ] == [
        True,
        False,
    ]


def test_the_cache_drops_what_was_used_longest_ago_and_never_the_model_in_use(tmp_path):
    base, cache = make_base(tmp_path), tmp_path / "fast-cache" / "weights"
    load(base, {})
    own = set(cache.glob("*/*"))
    (cache / "other").mkdir()
    for name in ("older", "newer"):
        (cache / "other" / name).write_bytes(bytes(1_000_000))
    for age, file in enumerate([*own, cache / "other" / "older", cache / "other" / "newer"]):
        os.utime(file, (age, age))
    load(base, {}, weight_cache_gb=(sum(file.stat().st_size for file in own) + 1_500_000) / 1e9)
    assert set(cache.glob("*/*")) == own | {cache / "other" / "newer"}
    load(base, {}, weight_cache_gb=0)
    assert set(cache.glob("*/*")) == own


def test_a_cache_folder_that_cannot_be_written_does_not_stop_the_start(tmp_path):
    (tmp_path / "file").touch()
    assert load(make_base(tmp_path), {}, cache_dir=tmp_path / "file" / "cache").name == "fast"


def test_new_weights_in_the_same_folder_are_not_mistaken_for_the_old(tmp_path):
    old = solo_logits(load(make_base(tmp_path), {}), None, tokens(20))
    new = solo_logits(load(make_base(tmp_path, initializer_range=0.05), {}), None, tokens(20))
    assert not torch.equal(old, new)


def by_batch(logits, batch):
    return logits * (1 + 1e-6 * batch.rows)


def broken(logits, batch):
    raise RuntimeError("no such instruction")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (by_batch, "change with the batch"),
        (lambda logits, _: logits.roll(1, 1), "differ from the plain model's"),
        (lambda logits, _: logits * torch.nan, "differ from the plain model's"),
        (broken, "no such instruction"),
    ],
)
def test_a_device_that_fails_the_self_check_runs_jobs_singly_and_says_why(
    tiny_mistral, tmp_path, monkeypatch, spoil, said
):
    run, cache = CpuBackend.run, tmp_path / "cache"
    monkeypatch.setattr(CpuBackend, "run", lambda self, batch: spoil(run(self, batch), batch))
    info = load_engine(*describe(tiny_mistral, sibling_adapters(tiny_mistral), cache_dir=cache)).info
    assert (info.runner, info.slots, info.fingerprints["hpi"]["runner"]) == ("plain", 1, "plain")
    assert said in info.runner_note
    for name, value in ("runner", "fast"), ("backend", "cpu"):
        with pytest.raises(SetupError, match=f"WORKUP_{name.upper()} is {value}, but that cannot run.*{said}"):
            load_engine(*describe(tiny_mistral, {}, cache_dir=cache, **{name: value}))


@pytest.mark.parametrize(
    ("strength", "applied", "passes"),
    [
        (0.02, 1, True),
        (0.02, 0, False),
        (0.04, 0.4, False),
        (0.02, -1, False),
        (0.004, 1, True),
        (0.004, 0, False),
        (0, 0, True),
    ],
)
def test_the_self_check_notices_a_weak_adapter_that_is_not_applied_in_full(
    tmp_path, monkeypatch, strength, applied, passes
):
    file = make_adapter(base := make_base(tmp_path), tmp_path / "hpi") / "adapter_model.safetensors"
    save_file({key: each * (strength if "lora_B" in key else 1) for key, each in load_file(file).items()}, file)
    pack = CpuBackend.pack_adapter

    def scaled(self, adapter):
        return pack(self, {name: Lora(each.down, each.up * applied) for name, each in adapter.items()})

    monkeypatch.setattr(CpuBackend, "pack_adapter", scaled)
    settings, stage_config = describe(base, {"hpi": file.parent})
    verdict = loading.load_fast_runner(settings, resolve_sources(settings, stage_config), BACKENDS["cpu"])[1]
    assert verdict.error < 0.05
    assert verdict.fault is None if passes else "an adapter does not change its logits" in verdict.fault


def test_a_self_check_is_repeated_only_if_something_has_changed_or_it_has_failed_since(tmp_path, monkeypatch):
    base, checks, check = make_base(tmp_path), [], loading.run_self_check
    monkeypatch.setattr(loading, "run_self_check", lambda *given: checks.append(1) or check(*given))
    adapters = {"hpi": make_adapter(base, tmp_path / "hpi")}
    for slots in (1, 4):
        load(base, adapters, slots=slots)
    assert len(checks) == 1
    load(base, {"hpi": make_adapter(base, tmp_path / "hpi", seed=1)})
    load(base, adapters, "torch")
    assert len(checks) == 3
    run, (settings, stage_config) = CpuBackend.run, describe(base, adapters)
    monkeypatch.setattr(CpuBackend, "run", lambda self, batch: by_batch(run(self, batch), batch))
    sources = resolve_sources(settings, stage_config)
    faults = [
        loading.load_fast_runner(settings, sources, BACKENDS["cpu"], force)[1].fault for force in (False, True, False)
    ]
    assert list(map(bool, faults)) == [False, True, True]


CACHED_START = """
import sys
from workup.stages import load_stage_config
from workup.system import Settings
from workup_worker.engine import host_releases, load_generator

stage_config = load_stage_config(settings := Settings())
host_releases(settings, stage_config, generator := load_generator(settings, stage_config))
slow = sys.modules.keys() & {"peft", "bitsandbytes", "transformers.modeling_utils"}
print(generator.info.runner, *generator.info.adapters, *slow)
"""


def test_a_cached_start_imports_neither_peft_nor_bitsandbytes(tiny_mistral):
    settings, stage_config = describe(tiny_mistral, {"hpi": (adapter := tiny_mistral.parent / "hpi")})
    load_engine(settings, stage_config)
    given = {"BASE_MODEL_ID": tiny_mistral, "HPI_ADAPTER_ID": adapter, "WORKUP_CACHE_DIR": settings.cache_dir}
    environment = os.environ | given | {"WORKUP_DEVICE": "cpu", "WORKUP_SLOTS": "16"}
    done = subprocess.run([sys.executable, "-c", CACHED_START], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["fast", "hpi"], done.stderr


def test_quantised_scales_are_read_as_bitsandbytes_reads_them(tiny_mistral):
    settings, stage_config = describe(tiny_mistral, {})
    weights, name = (
        Checkpoint(settings, resolve_sources(settings, stage_config), tied=False),
        "model.layers.0.mlp.up_proj",
    )
    scales, parts = weights.matrix(name).scales, weights.tensor_cache.get(name)
    del parts[f"{name}.weight"]
    state = functional.QuantState.from_dict(parts, torch.device("cpu"))
    assert same_bytes(scales.flatten(), functional.dequantize_blockwise(state.absmax, state.state2) + state.offset)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"backend": "trition"}, "must be auto or one of cpu, triton, torch"),
        ({"backend": "cpu", "runner": "plain"}, "WORKUP_RUNNER is plain"),
        ({"runner": "fast", "compat": True}, "WORKUP_COMPAT"),
    ],
)
def test_a_named_runner_or_back_end_is_never_swapped_for_another(tiny_mistral, changes, said):
    with pytest.raises(SetupError, match=said):
        load_engine(*describe(tiny_mistral, {}, **changes))


def test_the_fingerprint_names_the_back_end_and_the_versions_of_its_arithmetic(tiny_mistral):
    fingerprint = load_engine(*describe(tiny_mistral, {}, slots=1, backend="torch")).info.fingerprints["base"]
    assert [fingerprint[name] for name in ("runner", "backend", "arithmetic", "sampler")] == ["fast", "torch", 1, 3]


def test_no_runner_is_ready_before_it_has_written_a_token(tiny_mistral, monkeypatch):
    def no_compiler(*_, **__):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr("transformers.models.mistral.modeling_mistral.apply_rotary_pos_emb", no_compiler)
    with pytest.raises(SetupError, match=r"plain runner cannot write a token.*C compiler"):
        load_engine(*describe(tiny_mistral, {}, runner="plain"))


@pytest.mark.parametrize(
    ("changes", "name"), [({}, "fast"), ({"runner": "plain"}, "plain"), ({"compat": True}, "plain")]
)
def test_a_cpu_gets_the_fast_runner_unless_the_settings_say_otherwise(tiny_mistral, changes, name):
    assert load_engine(*describe(tiny_mistral, {}, slots=1, **changes)).info.runner == name


@pytest.mark.parametrize("chunk", [Chunk(0, 0, [512], 1), Chunk(0, 0, [-1], 1), Chunk(0, 0, [5], 2)])
def test_a_chunk_that_would_address_foreign_memory_is_refused(runner, chunk):
    runner.open(0, None, [5])
    with pytest.raises(ValueError, match=r"vocabulary|more tokens"):
        runner.forward([chunk])
    runner.close(0)


@pytest.mark.skipif(sys.platform != "linux" or torch.get_num_threads() < 2, reason="needs a team of GNU OpenMP")
def test_the_thread_that_loaded_keeps_no_openmp_team(tiny_mistral):
    def threads_after_parallel_work() -> set[int]:
        torch.ones(1 << 20).add_(1)
        return {thread.id for thread in psutil.Process().threads()}

    before = threads_after_parallel_work()
    load_engine(*describe(tiny_mistral, {}, runner="plain"))
    loaded = {thread.id for thread in psutil.Process().threads()}
    assert threads_after_parallel_work() - loaded - before
