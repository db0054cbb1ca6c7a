"""A marked string can only be a quote or an entry, whatever the model wants."""

import csv
import json
import random
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.support.engines import job, random_engine, run, vocabulary_of
from tests.support.quotes import constraints_for
from tests.support.thinking import SAMPLERS, engine_that_prefers
from workup.errors import JobError
from workup.schemas.sentences import sentences
from workup.stages import StageConfig
from workup.types import Quote, QuoteSource
from workup_worker.engine.decode.grounding import GroundingFilter

WORDS, SENTENCE = ({"type": "string", "x-quote": kind} for kind in ("words", "sentence"))
LINEUP = StageConfig(chain=[], stages={}, lists={"icd": ["A01 Typhoid", "A01.1 Typhoid B", 'J45 "Asthma"', "Ω9 发热"]})
ICD = {"icd": LINEUP.compiled_lists["icd"].sha256}
CODES = {"type": "array", "items": {"type": "string", "x-list": "icd"}, "uniqueItems": True}
SCRIPTS = [
    "fever",
    "37.5",
    "Übelkeit",
    "жар",
    "发热。",
    "बुखार",
    "حمى",
    "🤒",
    '"no"',
    "a\\b",
    "\n",
    ".",
    ",",
    "\x7f",
    "\t",
]
VISITS = Path(__file__).parents[5] / "shared/data/aci-bench"


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def quoting(text, schema, **options):
    return job(text, schema, sources=[QuoteSource(name="prompt", text=text)], lists=ICD, **options)


@pytest.fixture(params=SAMPLERS)
def write(request, mistral_tokenizer):
    def write(generation, *texts):
        engine = engine_that_prefers(mistral_tokenizer, *texts, sample=SAMPLERS[request.param])
        engine.preparer.set_lists(LINEUP)
        return engine.generate(generation)

    return write


def quoted_by_a_random_model(tokenizer, jobs, **options):
    engine = random_engine(tokenizer, context_size=32768, **options)
    engine.preparer.set_lists(LINEUP)
    results = [updates[-1].result for updates in run(engine, *jobs)]
    for asked, result in zip(jobs, results, strict=True):
        text, value = asked.sources[0].text, result.json
        said = [*value["words"], value["sentence"]]
        assert [text[quote.start : quote.end] for quote in result.quotes] == said
        assert len(set(value["words"])) == len(value["words"])
        assert (result.quotes[-1].start, result.quotes[-1].end) in sentences(text)
    return [(result.text, result.confidence) for result in results]


def mixed(most):
    words = {"type": "array", "items": WORDS | {"maxLength": most}, "minItems": 2, "maxItems": 3, "uniqueItems": True}
    return record(words=words, codes=CODES, sentence=SENTENCE)


def test_in_any_script_every_quote_is_at_its_offsets_and_batches_and_drafts_change_nothing(mistral_tokenizer):
    jobs = []
    for seed in range(16):
        text = "no cough " + " ".join(random.Random(seed).choices(SCRIPTS, k=14))
        sampling = {"do_sample": seed >= 8, "temperature": 1, "seed": seed}
        jobs.append(quoting(text, mixed(12), max_new_tokens=600, confidence=True, **sampling))
    alone, together = quoted_by_a_random_model(mistral_tokenizer, jobs, drafts=False), {"slots": 5, "step_tokens": 64}
    assert quoted_by_a_random_model(mistral_tokenizer, jobs, cheap_tokens=64, **together) == alone
    device = {"sample": SAMPLERS["device"], "cheap_tokens": 64, **together}
    assert quoted_by_a_random_model(mistral_tokenizer, jobs[:8], **device) == alone[:8]


@pytest.mark.skipif(not VISITS.is_dir(), reason="needs ACI-Bench")
def test_every_quote_is_at_its_offsets_in_forty_real_dialogues(mistral_tokenizer):
    with next(VISITS.glob("*.csv")).open(newline="", encoding="utf-8") as file:
        texts = [row["dialogue"] for row in csv.DictReader(file)]
    jobs = [
        job("hi", mixed(40), sources=[QuoteSource(name="case", text=text)], lists=ICD, max_new_tokens=2000)
        for text in texts
    ]
    assert len(quoted_by_a_random_model(mistral_tokenizer, jobs)) == 40


def test_an_invented_quote_cannot_be_written_and_null_can(write):
    asked = quoting("He denies fever. A cough.", record(a=WORDS, b=SENTENCE, c=WORDS | {"type": ["string", "null"]}))
    answer = '{"a": "%s", "b": "%s", "c": null}'
    wanted = [("a rash", ""), ("fev", ""), ("fever", "fever."), ("fever", "He denies fever.")]
    result = write(asked, *(answer % each for each in wanted))
    assert (result.json, result.cut) == ({"a": "fever", "b": "He denies fever.", "c": None}, [])
    assert [(quote.path, quote.source, quote.start, quote.end) for quote in result.quotes] == [
        ("/a", "prompt", 10, 15),
        ("/b", "prompt", 0, 16),
    ]


def test_a_quote_lists_every_place_where_its_words_stand_whole(write):
    sources = [
        QuoteSource(name="case", turn=1, text="No fever on Monday. Now fever."),
        QuoteSource(name="inputs.pe", text="feverish, fever"),
    ]
    (quote,) = write(job("hi", record(a=WORDS), sources=sources), '{"a": "fever"}').model_dump()["quotes"]
    places = [("case", 1, 3, 8), ("case", 1, 24, 29), ("inputs.pe", None, 10, 15)]
    assert [tuple(place.values()) for place in quote["places"]] == places
    assert (quote["source"], quote["turn"], quote["start"], quote["end"]) == places[0]


def test_a_quote_that_was_stored_with_one_place_lists_that():
    place = {"source": "case", "turn": None, "start": 3, "end": 8}
    assert Quote(path="/a", **place).model_dump()["places"] == [place]


@pytest.mark.parametrize(("schema", "cut"), [(WORDS, "no 125"), (SENTENCE, "Yes.")])
def test_a_quote_that_its_limit_stopped_is_reported(write, schema, cut):
    asked = quoting("no 125 milligrams. Yes.", record(a=schema | {"maxLength": 9}))
    result = write(asked, '{"a": "no 125 milligrams."}', f'{{"a": "{cut}"}}')
    assert (result.json, result.cut) == ({"a": cut}, ["/a"])


def test_a_sentence_that_is_too_long_is_cut_even_if_there_is_no_other(write):
    text, answers = "Denies abd. pain or nausea.", ['{"a": "Denies abd. pain or nausea."}', '{"a": null}']
    result = write(quoting(text, record(a=SENTENCE | {"type": ["string", "null"], "maxLength": 15})), *answers)
    assert (result.json, result.cut) == ({"a": None}, ["/a"])
    with pytest.raises(JobError, match="longer than its limit") as caught:
        write(quoting(text, record(a=SENTENCE | {"maxLength": 15})), *answers)
    assert caught.value.code == "value_cut"
    listed = record(a={"type": "array", "items": SENTENCE | {"maxLength": 15}})
    with pytest.raises(JobError, match="ended /a while"):
        write(quoting(text, listed, on_cut="fail_unless_list"), f'{{"a": ["{text}"]}}', '{"a": []}')


def test_a_token_that_only_begins_as_a_long_sentence_does_is_no_cut(mistral_tokenizer):
    vocabulary = vocabulary_of(mistral_tokenizer)
    word = next(piece for piece in vocabulary.pieces if len(piece) > 1 and piece.isalpha() and b"q" not in piece)
    grounding = GroundingFilter(
        vocabulary, constraints_for(SENTENCE | {"maxLength": 9}, f"{word[:1].decode()}qqqq today. Fever.")
    )
    grounding.accept(vocabulary.pieces.index(b'"'))
    assert [grounding.cut_path(vocabulary.pieces.index(piece)) for piece in (word, word[:1])] == [None, ()]


def test_indexing_can_be_stopped_anywhere_and_leaves_none_for_the_steps(mistral_tokenizer, monkeypatch):
    asked, engine = quoting("No fever. " * 20, record(a=WORDS, b=SENTENCE)), random_engine(mistral_tokenizer)
    engine.add(sequence := engine.prepare(asked))
    sequence.sampler.index_sources(checkpoint := Mock())
    assert checkpoint.call_count > 80
    for calls in range(0, checkpoint.call_count, 20):
        with pytest.raises(InterruptedError):
            engine.prepare(asked).sampler.index_sources(Mock(side_effect=[None] * calls + [InterruptedError]))
    monkeypatch.delattr("workup.schemas.grounding_constraints.QuoteIndex")
    while not (updates := engine.step()) or not updates[-1].is_last:
        pass
    assert updates[-1].result.json["b"] == "No fever."


def test_a_list_takes_no_repeat_and_ends_when_it_is_used_up(write):
    entries = LINEUP.lists["icd"]
    wanted = [entries[:1] * 2, [*entries, "A01 Typhoid"], entries]
    result = write(job("hi", CODES, lists=ICD), *(json.dumps(each, ensure_ascii=False) for each in wanted))
    assert (result.json, result.quotes) == (entries, None)


def test_with_nothing_to_quote_the_job_says_so(write):
    with pytest.raises(JobError, match="no value left"):
        write(quoting("...", record(a=WORDS)), '{"a": "x"}')


def test_with_no_grammar_a_quote_is_still_checked(write):
    with pytest.raises(JobError, match="breaks x-quote at /a"):
        write(quoting("fever", record(a=WORDS), constrain=False), '{"a": "rash"}')


def test_a_job_that_was_stored_before_the_keywords_counted_replays_the_same(write):
    assert write(job("fever", record(a=WORDS)), '{"a": "rash"}').json == {"a": "rash"}


def test_a_replay_does_not_run_on_another_list(write):
    with pytest.raises(JobError, match="has changed"):
        write(job("hi", CODES, lists={"icd": "0" * 64}), "[]")
