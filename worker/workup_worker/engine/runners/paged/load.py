"""Loads the fast runner from a model's files, and checks it."""

import torch

from workup.system import Settings
from workup_worker.engine.backends import Entry
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference import consult, rotary_embedding
from workup_worker.engine.models import Model
from workup_worker.engine.runners.paged.build import assemble, release_memory
from workup_worker.engine.runners.paged.coverage import covered
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import COMPARED, SelfCheck, check, probe
from workup_worker.engine.types import Sources


def load_fast_runner(settings: Settings, sources: Sources, entry: Entry) -> tuple[FastRunner, SelfCheck]:
    """Raises Unsuited for what it or the back end does not cover."""
    entry.require(device := torch.device(sources.device))
    config, spec = covered(sources)
    checkpoint, tokens = Checkpoint(settings, sources, config.tie_word_embeddings), probe(spec.vocabulary, device)
    adapters, expected = consult(config, checkpoint, checkpoint.stash, sources.adapters, tokens, COMPARED)
    release_memory()
    backend = entry.build(Model(spec, checkpoint, adapters))
    del adapters
    checkpoint.stash.trim(settings.weight_cache_gb * 1e9)
    hashes = {stage: adapter.sha256 for stage, adapter in sources.adapters.items()}
    runner = assemble(settings, entry, backend, spec, rotary_embedding(config), hashes, device)
    return runner, check(runner, [None, *sources.adapters], tokens, expected)
