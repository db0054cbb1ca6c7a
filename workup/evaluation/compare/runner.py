"""Runs a comparison. If it is stopped at any point, running it again resumes it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

from workup.client import Client
from workup.datasets.writer import write_output
from workup.errors import SetupError, WorkupError, pluralize
from workup.evaluation import releases
from workup.evaluation.backlog import map_in_order
from workup.evaluation.compare.cases import FileCases, PastCases
from workup.evaluation.compare.output import CHANGES_FILE, PAIRS_FILE, SUMMARY_FILE, Pairs, case_name, write_reports
from workup.evaluation.compare.pairs import SIDES, run_pair
from workup.evaluation.compare.scores import with_scores
from workup.evaluation.compare.summary import ComparisonSummary, ReleaseTotals, summarise_comparison
from workup.evaluation.journal import Journal, JournalState
from workup.evaluation.reporting import START_AGAIN, Reporter
from workup.types import BASE, Release, hash_structure


@dataclass
class Comparison:
    client: Client
    names: tuple[str, str]
    cases: FileCases | PastCases
    out: Path
    overwrite: bool
    # Called only if there are cases left to run.
    backlog: Callable[[], int]
    reporter: Reporter

    def complete(self, margin: float) -> tuple[ComparisonSummary, Pairs]:
        known = self.client.releases()
        a, b = (releases.find_release(known, name) for name in self.names)
        journal = Journal(self.out / PAIRS_FILE)
        saved = self._saved_state(journal, current := self._current_state(a, b))
        if saved and journal.output.exists():
            self.reporter.report(f"{journal.output} is there, so nothing is run. --overwrite runs it again.")
        else:
            for release in (a, b):
                self._check(release)
            self._run(journal, saved or self._begin(journal, current))
        pairs = Pairs(journal.output)
        for pair in pairs:
            if pair["problem"]:
                self.reporter.report(f"Not compared: {case_name(pair)}: {pair['problem']}")
        side_a, side_b = (ReleaseTotals(release=each.name, sha256=each.sha256) for each in (a, b))
        summary = summarise_comparison(pairs, side_a, side_b, self.cases.options, margin)
        summary.notices = self._notices()
        write_reports(pairs, summary)
        return summary, pairs

    def _current_state(self, a: Release, b: Release) -> JournalState:
        """It includes the releases' hashes, since on another server the same name may mean different stages."""
        options = self.cases.options.model_dump_json(exclude_defaults=True)
        options_sha256 = hash_structure([options, a.name, a.sha256, b.name, b.sha256])
        return JournalState(input_sha256=self.cases.digest(), options_sha256=options_sha256)

    def _saved_state(self, journal: Journal, current: JournalState) -> JournalState | None:
        """The saved state to resume from, if there is one."""
        if self.overwrite:
            return None
        if (state := journal.load()) is None:
            if taken := next(
                (name for name in (PAIRS_FILE, CHANGES_FILE, SUMMARY_FILE) if (self.out / name).exists()), None
            ):
                raise SetupError(f"{self.out / taken} is there, and no comparison wrote it. {START_AGAIN}")
        elif (state.input_sha256, state.options_sha256) != (current.input_sha256, current.options_sha256):
            if journal.output.exists() or journal.recover():
                changed = "releases or options" if state.input_sha256 == current.input_sha256 else "cases"
                raise SetupError(f"{self.out} has a comparison with other {changed}. {START_AGAIN}")
            return None
        return state

    def _check(self, release: Release) -> None:
        options = self.cases.options
        releases.check_ready(release)
        try:
            releases.check_stages(self.client.stages(release.name), options)
            if not options.workup and options.stage not in (BASE, *release.stages):
                raise SetupError(f"--stage: choose from {', '.join(release.stages)}.")
        except SetupError as error:
            raise SetupError(f"In the release {release.name}: {error}") from None

    def _begin(self, journal: Journal, state: JournalState) -> JournalState:
        if isinstance(self.cases, PastCases):
            state.past = self.cases.choose(self.client, self.reporter)
        for name in (CHANGES_FILE, SUMMARY_FILE):
            (self.out / name).unlink(missing_ok=True)
        journal.begin(state)
        return state

    def _run(self, journal: Journal, state: JournalState) -> None:
        cases = self.cases
        if isinstance(cases, PastCases):
            cases.ids = state.past
        if done := journal.recover():
            self.reporter.report(f"Going on after {done:,} of {pluralize(cases.count, 'case')}.")
        run = partial(run_pair, self.client, cases.options, dict(zip(SIDES, self.names, strict=True)), state.run)
        pairs = journal.append(map_in_order(run, cases.after(done), self.backlog(), attrgetter("media_bytes")))
        try:
            for _ in self.reporter.track(pairs, cases.name, cases.count, done):
                done += 1
        except (KeyboardInterrupt, WorkupError):
            again = "Run it again without --overwrite" if self.overwrite else "Run it again"
            self.reporter.report(f"Stopped, with {pluralize(done, 'case')} safe on disk. {again} to go on.")
            raise
        if cases.digest() != state.input_sha256:
            journal.begin(JournalState(input_sha256="", options_sha256=""))
            raise SetupError(f"{cases.name} or its files changed while it ran. Run it again, which starts it afresh.")
        write_output(
            journal.output, [], [], self.reporter.track(with_scores(journal, cases.options), "Writing", cases.count)
        )
        journal.finish(state)

    def _notices(self) -> list[str]:
        loaded = [worker.engine for worker in self.client.workers() if worker.engine]
        engines = {hash_structure(engine.fingerprints.get(BASE)) for engine in loaded}
        on_vllm = any(engine.runner == "vllm" for engine in loaded)
        caveat = "so some changes may not come from the releases."
        found = {
            f"A vLLM server generates, and does not promise the same bytes, {caveat}": on_vllm,
            f"The workers' engines differ, {caveat}": len(engines) > 1,
        }
        return [notice for notice, holds in found.items() if holds] + list(filter(None, [self.client.stages().notice]))
