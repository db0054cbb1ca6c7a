"""Takes a comparison to its end. Stopped at any point, it goes on when it is run again."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

from workup.cli.batch import releases
from workup.cli.batch.backlog import backlog_for, in_order
from workup.cli.batch.files import START_AGAIN
from workup.cli.batch.journal import Journal, State
from workup.cli.batch.output import write_output
from workup.cli.batch.progress import tell_above, with_bar
from workup.cli.compare.cases import FileCases, PastCases
from workup.cli.compare.figures import Figures, Side, figures_of
from workup.cli.compare.output import CHANGES, PAIRS, SUMMARY, Pairs, name_of, write_reports
from workup.cli.compare.pairs import SIDES, run_pair
from workup.cli.compare.scores import scored
from workup.cli.session import Session
from workup.cli.terminal import counted, tell
from workup.errors import SetupError, WorkupError
from workup.types import BASE, Release, hash_structure


@dataclass
class Comparison:
    session: Session
    names: tuple[str, str]
    cases: FileCases | PastCases
    out: Path
    overwrite: bool
    backlog: int | None

    def complete(self, margin: float) -> tuple[Figures, Pairs]:
        known = self.session.client.releases()
        a, b = (releases.named(known, name) for name in self.names)
        journal = Journal(self.out / PAIRS)
        kept = self._kept(journal, now := self._state(a, b))
        if kept and journal.output.exists():
            tell(f"{journal.output} is there, so nothing is run. --overwrite runs it again.")
        else:
            for release in (a, b):
                self._check(release)
            self._run(journal, kept or self._begin(journal, now))
        pairs = Pairs(journal.output)
        for pair in pairs:
            if pair["problem"]:
                tell_above(f"Not compared: {name_of(pair)}: {pair['problem']}")
        figures = figures_of(
            pairs, Side(release=a.name, sha256=a.sha256), Side(release=b.name, sha256=b.sha256), margin
        )
        figures.notices = self._notices()
        write_reports(pairs, figures)
        return figures, pairs

    def _state(self, a: Release, b: Release) -> State:
        """On another server a name may stand for other stages, so the hashes count too."""
        recipe = self.cases.recipe.model_dump_json(exclude_defaults=True)
        recipe_sha256 = hash_structure([recipe, a.name, a.sha256, b.name, b.sha256])
        return State(input_sha256=self.cases.digest(), recipe_sha256=recipe_sha256)

    def _kept(self, journal: Journal, now: State) -> State | None:
        """The state to go on from."""
        if self.overwrite:
            return None
        if (state := journal.load()) is None:
            if taken := next((name for name in (PAIRS, CHANGES, SUMMARY) if (self.out / name).exists()), None):
                raise SetupError(f"{self.out / taken} is there, and no comparison wrote it. {START_AGAIN}")
        elif (state.input_sha256, state.recipe_sha256) != (now.input_sha256, now.recipe_sha256):
            if journal.output.exists() or journal.recover():
                changed = "releases or options" if state.input_sha256 == now.input_sha256 else "cases"
                raise SetupError(f"{self.out} has a comparison with other {changed}. {START_AGAIN}")
            return None
        return state

    def _check(self, release: Release) -> None:
        recipe = self.cases.recipe
        releases.check_ready(release)
        try:
            releases.check_stages(self.session.client.stages(release.name), recipe)
            if not recipe.workup and recipe.stage not in (BASE, *release.stages):
                raise SetupError(f"--stage: choose from {', '.join(release.stages)}.")
        except SetupError as error:
            raise SetupError(f"In the release {release.name}: {error}") from None

    def _begin(self, journal: Journal, state: State) -> State:
        if isinstance(self.cases, PastCases):
            state.past = self.cases.choose(self.session.client)
        for name in (CHANGES, SUMMARY):
            (self.out / name).unlink(missing_ok=True)
        journal.begin(state)
        return state

    def _run(self, journal: Journal, state: State) -> None:
        session, cases = self.session, self.cases
        if isinstance(cases, PastCases):
            cases.ids = state.past
        if done := journal.recover():
            tell(f"Going on after {done:,} of {counted(cases.count, 'case')}.")
        run = partial(run_pair, session.client, cases.recipe, dict(zip(SIDES, self.names, strict=True)), state.run)
        backlog = self.backlog or backlog_for(session.slots(), session.server.own)
        pairs = journal.append(in_order(run, cases.after(done), backlog, attrgetter("media_bytes")))
        try:
            for _ in with_bar(pairs, cases.name, cases.count, done):
                done += 1
        except (KeyboardInterrupt, WorkupError):
            again = "Run it again without --overwrite" if self.overwrite else "Run it again"
            tell(f"Stopped, with {counted(done, 'case')} safe on disk. {again} to go on.")
            raise
        if cases.digest() != state.input_sha256:
            journal.begin(State(input_sha256="", recipe_sha256=""))
            raise SetupError(f"{cases.name} or its files changed while it ran. Run it again, which starts it afresh.")
        write_output(journal.output, [], [], with_bar(scored(journal, cases.recipe), "Writing", cases.count))
        journal.finish(state)

    def _notices(self) -> list[str]:
        workers = [worker for worker in self.session.client.workers() if worker.engine]
        engines = {hash_structure(worker.engine.fingerprints.get(BASE)) for worker in workers if worker.engine}
        doubt = "so some changes may not come from the releases."
        found = {
            f"A vLLM server generates, and does not promise the same bytes, {doubt}": any(w.uses_vllm for w in workers),
            f"The workers' engines differ, {doubt}": len(engines) > 1,
        }
        return [notice for notice, holds in found.items() if holds] + list(filter(None, [self.session.stages.notice]))
