"""`workup train` on the tiny model. tests/project/test_docs.py runs it from a wheel, against a server."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support import DATA
from tests.support.engines import job, load, run
from tests.support.releases import write_one_stage_file
from workup.stages.bundle import read_bundle, read_stage_config
from workup.system import Settings
from workup.types import TrainingExample
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.training import trainer
from workup_worker.training.examples import held_out
from workup_worker.training.tokens import Encoder

PAIRS = [("chest pain. Task: say", "no fever"), ("a cough. Task: say", "take the test")]
FOUR = [(f"Bed {bed}", "no fever") for bed in range(4)]


@pytest.fixture
def start(tiny_mistral):
    return write_one_stage_file(shutil.copytree(tiny_mistral.with_name("hpi"), Path("start/hpi").resolve()))


@pytest.fixture
def train(workup, start):
    return lambda rows, *more, out="out": workup(
        "train", rows, "--stage", "hpi", "--release", start, "--out", out, *more
    )


def weights(folder):
    return load_file(f"{folder}/hpi/adapter_model.safetensors")


@pytest.mark.parametrize("more", [[], ["--activated"], ["--invocation", "Task:"]], ids=["plain", "activated", "named"])
def test_the_engine_then_writes_the_answers_and_stops(train, write_rows, mistral_tokenizer, more):
    done = train(write_rows(*PAIRS * 15), "--epochs", 1, "--learning-rate", 4e-3, "--held-out", 0, *more)
    assert done.code == 0, done.err
    assert ("training a new activated" if more else "continuing its") in done.err
    engine = load({"hpi": "out/hpi"})
    results = [run(engine, job(case, stage="hpi", max_new_tokens=20))[0][-1].result for case, _ in PAIRS]
    assert [(each.text, each.finish_reason) for each in results] == [(answer, "stop") for _, answer in PAIRS]
    invocation = mistral_tokenizer.decode(engine.info.invocations.get("hpi", []))
    assert invocation == {0: "", 1: "[/INST]", 2: "Task:"}[len(more)]


@pytest.mark.parametrize("more", [["--batch-size", 2], ["--activated"]], ids=["batches", "activated"])
def test_on_a_cpu_only_the_answer_gets_logits_and_the_losses_are_trls(train, write_rows, monkeypatch, more):
    rows, positions = write_rows(*[(f"Bed {bed} " * 20, PAIRS[bed % 2][1]) for bed in range(5)]), []

    def count_positions(module, _, output):
        if hasattr(output, "logits"):
            positions.append(output.logits.shape[1])

    def losses(out):
        done = train(rows, "--epochs", 2, "--learning-rate", 1e-3, *more, out=out)
        return [float(each) for each in re.findall(r"loss ([\d.]+)", done.err)]

    with torch.nn.modules.module.register_module_forward_hook(count_positions):
        ours = losses("ours")
    assert ours and max(positions) < 20
    monkeypatch.setattr(trainer, "CpuTrainer", trainer.SFTTrainer)
    assert ours == pytest.approx(losses("trl"), rel=0.01)


def test_a_stopped_run_resumes_to_the_same_weights_and_cannot_be_added_meanwhile(
    train, workup, write_rows, monkeypatch
):
    rows, saved = write_rows(*FOUR), trainer.Progress.on_save
    whole = train(rows, out="whole")
    assert "on 3 examples, with 1 held out" in whole.err
    losses = [float(each) for each in re.findall(r"held-out loss ([\d.]+)", whole.err)]
    assert len(losses) == 4 and losses[-1] < losses[0]

    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer.Progress, "on_save", stop)
    assert train(rows).code == 130
    monkeypatch.setattr(trainer.Progress, "on_save", saved)
    assert not Path("out/stages.toml").exists()
    assert "unfinished run with other data or options" in train(rows, "--epochs", 5).err
    Path("out/.training/hpi-checkpoints/checkpoint-6").mkdir()
    assert "resuming after step 3" in train(rows).err
    assert all(torch.equal(weights("out")[name], weight) for name, weight in weights("whole").items())
    assert sorted(each.name for each in Path("out").iterdir()) == ["hpi", "stages.toml"]
    assert "not an empty folder" in train(rows).err


def test_an_adapter_records_the_jobs_that_it_and_its_forerunners_learned_from(train, workup, write_rows, start):
    (start.parent / "hpi/chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}</s>{% endfor %}")

    def jobs(folder):
        return set(json.loads(Path(folder, "hpi/workup_lineage.json").read_text())["jobs"])

    assert "4 prompts had other tokens" in train(write_rows(*FOUR, prompt_tokens_sha256="0"), "--epochs", 1).err
    assert len(jobs("out")) == 3
    again = ("train", write_rows(PAIRS[0], job_id="later"), "--release", "out", "--epochs", 1, "--out")
    assert "none held out" in workup(*again, "continued").err
    assert jobs("continued") == jobs("out") | {"later"}
    assert "another rank" in workup(*again, "new", "--rank", 2).err
    assert workup(*again, "new", "--rank", 2, "--from-scratch").code == 0
    assert jobs("new") == {"later"} and {min(each.shape) for each in weights("new").values()} == {2}
    assert "chat_template.jinja" in read_bundle(Path("new")).definition.adapters["hpi"].files


@pytest.mark.parametrize(
    ("pair", "columns", "more", "error"),
    [
        (("Secret " * 900, "a"), {}, [], r"line 1: It has [\d,]+ tokens, and the model's context has 4,096"),
        (("Secret", " "), {}, [], "line 1: Its `completion` must be one assistant message"),
        (("Secret", "a"), {"images": ["x"]}, [], "line 1: It has pictures"),
        (("Secret", "a"), {"prompt": "Secret"}, [], "line 1: prompt: Input should be a valid"),
        (("Secret", "a"), {"stage": "pe"}, [], "no example of the stage hpi. It has pe"),
        (("Secret", "a"), {}, ["--invocation", "Task:"], "lack the text of --invocation"),
        (("Secret Task: a", "a Task: a"), {}, ["--invocation", "Task:"], "Its answer holds the adapter's invocation"),
        (("Secret", "a"), {}, ["--held-out", 1], "--held-out: Input should be less"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_its_line_and_never_quoted(train, write_rows, pair, columns, more, error):
    done = train(write_rows(pair, **columns), *more)
    assert done.code == 1 and re.search(error, done.err) and "Secret" not in done.err


def test_whole_groups_are_held_out_and_never_all():
    rows = {line: TrainingExample(prompt=[], completion=[], group=f"patient-{line % 20}") for line in range(100)}
    lines = held_out(rows, 0.1, seed=0)
    assert len(lines) == 10 and len({line % 20 for line in lines}) == 2
    assert held_out({line: rows[line] for line in (0, 20)}, 0.5, seed=0) == []
    visits = {line: TrainingExample(prompt=[], completion=[], workup_id=f"visit-{line // 3}") for line in range(6)}
    assert held_out(visits, 0.1, seed=0) in ([0, 1, 2], [3, 4, 5])


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the chat templates")
@pytest.mark.parametrize("name", ["Qwen-Qwen3-0.6B", "mistralai-Mistral-7B-Instruct-v0.2"])
def test_an_answer_is_its_text_and_an_end_token_whatever_the_template_adds(start, mistral_tokenizer, name):
    settings, stage_config = (
        Settings(device="cpu", chat_template=DATA / f"templates/{name}.jinja"),
        read_stage_config(start),
    )
    chat = {"prompt": [{"role": "user", "content": "Hi"}], "completion": [{"role": "assistant", "content": "a </s> b"}]}
    _, answer = Encoder(settings, stage_config, resolve_sources(settings, stage_config)).encode(
        "hpi", TrainingExample(**chat)
    )
    assert mistral_tokenizer.decode(answer).strip() == "a </s> b</s>" and answer.count(2) == 1
