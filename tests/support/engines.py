"""Ways to get an engine: loaded from files, or around a runner whose logits a test dictates."""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.support.tiny import STAGES
from workup.stages import load_stage_config
from workup.system import Settings
from workup.types import BASE, EngineInfo, Generation, Message
from workup_worker.engine import Engine, load_engine
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.preparer import Preparer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def stage_adapters(base):
    return {stage: base.parent / stage for stage in STAGES}


def load(adapters=None, **options):
    settings = Settings(**{"runner": "plain", "device": "cpu", "cache_dir": Path("cache").resolve(), **options})
    with pytest.MonkeyPatch.context() as patch:
        for stage, adapter in (adapters or {}).items():
            patch.setenv(f"{stage.upper()}_ADAPTER_ID", str(adapter))
        return load_engine(settings, load_stage_config(settings))


def edit_json(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def chat(*turns):
    """Builds messages from "role: text" strings."""
    return [Message(role=role, content=text) for role, _, text in (turn.partition(": ") for turn in turns)]


def job(prompt="hi", schema=None, **options):
    if schema is not None:
        options |= {"format": "json", "json_schema": json.dumps(schema)}
    if not options.keys() & {"raw_prompt", "prompt_embeds", "prompt_token_ids"}:
        options.setdefault("messages", [Message(role="user", content=prompt)])
    return Generation(**options)


def run(engine, *generations):
    """Runs the jobs together. Returns each one's updates."""
    updates = {engine.prepare(generation): [] for generation in generations}
    for sequence in updates:
        engine.add(sequence)
    while engine.busy:
        for update in engine.step():
            updates[update.sequence].append(update)
    return list(updates.values())


class ScriptedRunner:
    """A runner that asks `model(prompt, output)` for each row of logits, and asserts that it is called correctly."""

    name, is_asynchronous = "fast", False

    def __init__(self, model, slots=1, step_tokens=None, cheap_tokens=1, cache_tokens=None, sample=sample_on_host):
        self.model, self.slots, self.step_tokens, self.sample = model, slots, step_tokens, sample
        self.cheap_tokens, self.cache_tokens = cheap_tokens, cache_tokens
        self.fingerprint_fields, self.prompts, self.held, self.room, self.steps = {}, {}, {}, {}, []

    def open(self, sequence, adapter, tokens, media=None, adapter_from=0, owner=""):
        assert len(self.held) < self.slots and sequence not in self.held
        if not self.grow(sequence, 0, len(tokens)):
            return None
        self.prompts.setdefault(sequence, list(tokens))
        self.held[sequence] = []
        return 0

    def grow(self, sequence, start, end):
        room = self.room | {sequence: max(end, self.room.get(sequence, 0))}
        if self.cache_tokens and sum(room.values()) > self.cache_tokens:
            return False
        self.room = room
        return True

    def step(self, chunks, while_running=lambda: None):
        self.steps.append(chunks)
        while_running()
        rows = []
        for chunk in chunks:
            prompt, tokens = self.prompts[chunk.sequence], self.held[chunk.sequence]
            assert chunk.start <= len(tokens) and chunk.end <= self.room[chunk.sequence]
            tokens[chunk.start :] = chunk.tokens
            for end in range(len(tokens) - chunk.logit_rows + 1, len(tokens) + 1):
                assert tokens[: len(prompt)] == prompt
                rows.append(self.model(prompt, tokens[len(prompt) : end]))
        return self.sample(np.array(rows, np.float32), chunks) if rows else [()] * len(chunks)

    def close(self, sequence):
        del self.held[sequence], self.room[sequence]


@cache
def vocabulary_of(tokenizer):
    return Vocabulary(tokenizer, len(tokenizer), [tokenizer.eos_token_id])


@cache
def _renderer_of(tokenizer):
    from workup_worker.engine.prompt.rendering import Renderer

    return Renderer(tokenizer, tokenizer.chat_template)


def engine_on(runner, tokenizer, stages=(), context_size=4096, drafts=True):
    fingerprints, adapters = {stage: {} for stage in (BASE, *stages)}, {stage: stage for stage in stages}
    info = EngineInfo.model_construct(
        fingerprints=fingerprints, adapters=adapters, context_size=context_size, compat=False
    )
    defaults = {"top_k": 50, "repetition_penalty": 1.0}
    drafts = drafts and runner.step_tokens is not None
    preparer = Preparer(info, _renderer_of(tokenizer), vocabulary_of(tokenizer), defaults, drafts, runner.cache_tokens)
    return Engine(preparer, runner)


def scripted_engine(tokenizer, model, context_size=4096, drafts=True, **runner):
    return engine_on(ScriptedRunner(model, **runner), tokenizer, (), context_size, drafts)


def exact_tokens(tokenizer, text):
    """The tokens of exactly this text, with no space put before it."""
    return vocabulary_of(tokenizer).grammar_tokenizer.tokenize_str(text)


def engine_that_writes(tokenizer, text, **options):
    """An engine whose model wants to write the text and end. If a grammar prevents that, it has no preference."""
    script = [*exact_tokens(tokenizer, text), tokenizer.eos_token_id]

    def model(prompt, output):
        row = np.zeros(len(tokenizer))
        if output == script[: len(output)] and len(output) < len(script):
            row[script[len(output)]] = 30
        return row

    return scripted_engine(tokenizer, model, **options)


def fixed_logits_engine(tokenizer, scores, **options):
    """An engine whose model always gives these scores, by token id, and -30 to the rest."""
    row = np.full(max(len(tokenizer), *(token + 1 for token in scores)), -30.0)
    row[list(scores)] = list(scores.values())
    return scripted_engine(tokenizer, lambda prompt, output: row, **options)


def random_engine(tokenizer, **options):
    """An engine whose logits are noise seeded by the whole text, biased towards closing JSON values and copying."""
    pieces = vocabulary_of(tokenizer).pieces
    closing = np.array([4.0 * (piece in (b'"', b"}", b"]", b",")) for piece in pieces])

    def model(prompt, output):
        text = prompt + output
        row = closing + np.random.default_rng(zlib.crc32(np.array(text))).normal(size=len(pieces))
        if text[-1] in text[:-1]:
            row[text[text.index(text[-1]) + 1]] += 4
        return row

    return scripted_engine(tokenizer, model, **options)
