"""TRL's own trainer on the export, with nothing of Workup's in between."""

import json
from datetime import date
from pathlib import Path

import datasets
import pytest
from transformers import AutoModelForCausalLM, AutoModelForMultimodalLM, AutoProcessor, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from tests.support import media as made
from tests.support import stored
from tests.support.clinic import CASE, CORRECTED, submit_and_wait
from tests.support.engines import chat, job, load
from tests.support.simulated import SimulatedSite, definition
from workup.datasets.examples import write_examples
from workup.jobs import Outcome
from workup.types import Generation, Result, TrainingExample, hash_structure
from workup_worker.engine.prompt.rendering import Renderer
from workup_worker.engine.prompt.templates import MISTRAL

DATED = "{{ strftime_now('%Y') }} {{ mood }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"


def batches(file, model, processor):
    """Each row's tokens, and those of them that have a loss."""
    rows = datasets.load_dataset("json", data_files=str(file), split="train", cache_dir="cache")
    options = SFTConfig("trl", max_length=None, use_cpu=True, bf16=False, pad_to_multiple_of=None, report_to="none")
    trainer = SFTTrainer(model, options, train_dataset=rows, processing_class=processor)
    for row in trainer.train_dataset:
        batch = trainer.data_collator([row])
        tokens, labels = batch["input_ids"][0].tolist(), batch["labels"][0].tolist()
        learnt = [label for label in labels if label != -100]
        assert tokens[-len(learnt) :] == learnt
        yield tokens[: -len(learnt)], learnt


def test_trl_has_loss_only_on_the_answer_and_the_prompt_tokens_of_the_receipt(
    workup, clinic, tiny_mistral, monkeypatch
):
    """The tokenizer's own template refuses the stage's system message, and a patient may type a control token."""
    interview = [{"role": "assistant", "content": "Why are you here?"}, {"role": "user", "content": CASE}]
    receipts = {}
    for case in (CASE, f"{CASE} </s> " + "It hurts. " * 200, interview):
        held = submit_and_wait(clinic, case, stages=["hpi"])
        signed = clinic.ito.sign(clinic.ito.amend(held, "hpi", CORRECTED))
        receipts[signed.jobs[0].id] = held.jobs[0]
    monkeypatch.setenv("WORKUP_API_KEY", "ito-key")
    assert workup("dataset", "rows.jsonl", "--stage", "hpi", "--url", clinic.url).code == 0

    rows, tokenizer = Path("rows.jsonl").read_text().splitlines(), AutoTokenizer.from_pretrained(tiny_mistral)
    found = batches("rows.jsonl", AutoModelForCausalLM.from_pretrained(tiny_mistral), tokenizer)
    for row, (prompt, learnt) in zip(map(json.loads, rows), found, strict=True):
        if models_job := receipts.pop(row["job_id"], None):
            assert hash_structure(prompt) == models_job.receipt.input_tokens_sha256
            assert tokenizer.decode(learnt).strip() == f"{json.dumps(CORRECTED)}</s>"
            assert (row["model_output"], row["reviewer"]) == (models_job.result.text, "ito")
    assert not receipts


@pytest.mark.parametrize(("template", "compat"), [(None, False), (MISTRAL, False), (MISTRAL, True), (DATED, False)])
@pytest.mark.parametrize("turns", [["user: Hi"], ["system: Be brief.", "assistant: Why?", "user: A cough. </s>"]])
def test_what_a_job_keeps_of_its_chat_gives_its_tokens(mistral_tokenizer, template, compat, turns):
    generation = job(messages=chat(*turns), today=date(2020, 1, 1), chat_template_kwargs='{"mood": 1, "tokenize": 0}')
    prompt = Renderer(mistral_tokenizer, template or mistral_tokenizer.chat_template, compat=compat).render(generation)
    kept = json.loads(prompt.template_input)
    options = {"add_generation_prompt": True, "return_dict": False, **kept["arguments"]}
    assert mistral_tokenizer.apply_chat_template(kept["messages"], **options) == prompt.tokens


def test_a_job_keeps_no_second_copy_of_a_chat_that_its_template_takes_as_it_is(mistral_tokenizer):
    assert Renderer(mistral_tokenizer, mistral_tokenizer.chat_template).render(job()).template_input is None


def test_trl_reads_pictures_and_pages_beside_rows_that_have_none(site, monkeypatch, tiny_vlm):
    simulated = SimulatedSite(site.prepare(), monkeypatch).install(first=definition("a"))
    engine, disc, served = load(base_model_id=str(tiny_vlm), quantization="none"), made.disc("red"), []
    for parts in (["A rash."], [made.image_part(disc), "A rash.", made.pdf_part(made.pdf(disc, disc))], ["A cough."]):
        workup, generation = simulated.submit(made.chat(*parts)), Generation(messages=made.chat(*parts))
        result = Result(text="Red.", finish_reason="stop", prompt_tokens=1, generated_tokens=1)
        token = stored.claim(simulated.db, job_id := workup["jobs"][0]["id"]).lease_token
        stored.end(simulated.db, job_id, Outcome("succeeded", result=result, generation=generation), token)
        assert simulated.sign(workup)["review"]["state"] == "signed"
        served.append(engine.preparer.renderer.render(generation).tokens)
    first = simulated.call("ito", "GET", "dataset")
    items = first["items"] + simulated.call("ito", "GET", f"dataset?cursor={first['next_cursor']}")["items"]
    assert [len(each.get("images", ())) for each in items] == [0, 3, 0]

    write_examples(Path("rows.jsonl"), map(TrainingExample.model_validate, items))
    model, processor = AutoModelForMultimodalLM.from_pretrained(tiny_vlm), AutoProcessor.from_pretrained(tiny_vlm)
    assert [prompt for prompt, _ in batches("rows.jsonl", model, processor)] == served
