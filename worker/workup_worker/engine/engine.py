"""The engine's step: schedule, run the model, post-process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from workup.schemas import grammar
from workup.types import EngineInfo, Generation, Result
from workup_worker.engine.failures import as_job_error
from workup_worker.engine.postprocessor import Postprocessor, StepOutput
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.scheduler import MAX_DRAFTING_SEQUENCES, Scheduler, StepPlan
from workup_worker.engine.sequence import Sequence, Update
from workup_worker.engine.types import Chunk, ModelSources, Runner

if TYPE_CHECKING:
    from workup_worker.engine.prompt.rendering import Renderer
    from workup_worker.engine.prompt.templates import TemplateTexts


class SharedAssets(NamedTuple):
    """What was loaded with the engine and is reused by every release that is added later."""

    sources: ModelSources
    templates: TemplateTexts
    tokenizer: Any
    # Takes the argument `by_stage`, with the chat templates of a release's stages.
    make_renderer: Callable[..., Renderer]


class Engine:
    """Runs sequences on a model. Any thread may call `prepare`, but only one thread may call the other methods."""

    assets: SharedAssets

    def __init__(self, preparer: Preparer, runner: Runner) -> None:
        self.preparer = preparer
        self.runner = runner
        self.scheduler = Scheduler(runner)
        self._postprocessor = Postprocessor(self.scheduler)
        self.steps = 0

    def step(self) -> list[Update]:
        """Runs the model once. Returns an update for each sequence that has new text or has ended."""
        plan = self.scheduler.schedule()
        output = self._run(plan)
        return self._postprocessor.process(output)

    def _run(self, plan: StepPlan) -> StepOutput:
        output = StepOutput(updates=list(plan.ended))
        for sequence, chunk in plan.scoring.items():
            output.updates.append(self._score(sequence, chunk))
        if plan.generating:
            self._sample(plan.generating, output)
        return output

    def _score(self, sequence: Sequence, chunk: Chunk) -> Update:
        """The logits of a whole chunk are large, so the sequence consumes them before anything else runs."""
        self.scheduler.set_computed(sequence, chunk.end)
        rows = min(len(chunk.tokens), max(0, chunk.end + 1 + sequence.unscored_tokens - len(sequence.tokens)))
        try:
            logits = self.runner.forward([replace(chunk, logit_rows=rows)])
            update = sequence.score(chunk.end - rows, logits.numpy(force=True))
        except Exception as error:
            return Update(sequence, failure=as_job_error(error))
        if sequence.take_restart_flag():
            self.scheduler.free(sequence)
        return update

    def _sample(self, chunks: dict[Sequence, Chunk], output: StepOutput) -> None:
        """If a batch fails, each of its sequences runs again alone, so that only the one at fault fails."""
        self.steps += 1
        try:
            picks = self.runner.step(list(chunks.values()), self._postprocessor.process_deferred)
        except Exception as error:
            failure = as_job_error(error)
        else:
            output.sampled += zip(chunks, chunks.values(), picks, strict=True)
            # A smaller batch gains more from drafts, which need every token to be processed first.
            output.may_defer = self.runner.is_asynchronous and len(chunks) > MAX_DRAFTING_SEQUENCES
            return
        # The retries are outside the exception handler, so that the failed step's tensors are freed first.
        self._postprocessor.process_deferred()
        if len(chunks) == 1:
            output.updates += [Update(sequence, failure=failure) for sequence in chunks]
            return
        for sequence, chunk in chunks.items():
            self._sample({sequence: chunk}, output)

    @property
    def info(self) -> EngineInfo:
        return self.preparer.info

    @property
    def busy(self) -> bool:
        return self.scheduler.busy

    def prepare(self, generation: Generation) -> Sequence:
        return self.preparer.prepare(generation)

    def add(self, sequence: Sequence, alone: bool = False, rank: int = 0) -> None:
        """A lower `rank` is more urgent. With `alone`, the sequence shares no step with another."""
        self.scheduler.add(sequence, alone, rank)

    def remove(self, sequence: Sequence) -> None:
        self._postprocessor.remove(sequence)
        self.scheduler.remove(sequence)

    def clear_caches(self) -> None:
        """Drops everything that is cached of ended jobs. Current jobs continue, and leave nothing when they end."""
        self.runner.clear_caches(self.scheduler.sequence_ids)
        grammar.clear_caches()

    def generate(self, generation: Generation) -> Result:
        """Runs one job to its end, on an idle engine. Raises JobError."""
        sequence = self.prepare(generation)
        self.add(sequence)
        try:
            while True:
                for update in self.step():
                    if update.sequence is sequence and update.error:
                        raise update.error
                    if update.sequence is sequence and update.result:
                        return update.result
        finally:
            self.remove(sequence)
