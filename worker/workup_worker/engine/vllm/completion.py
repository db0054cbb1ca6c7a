"""One job on the server.

Its tokens go through the job's `Sequence`, so text and validation are as on a local engine.
"""

from contextlib import closing

from workup.errors import JobError
from workup.schemas import grammar
from workup.types import OutputError, PromptToken, Result, hash_text
from workup_worker.engine.decode.cuts import Cut
from workup_worker.engine.decode.logprobs import describe_token
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.decode.validation import validate_cuts
from workup_worker.engine.generator import Run
from workup_worker.engine.sequence import Sequence
from workup_worker.engine.vllm import cuts, parameters, scores
from workup_worker.engine.vllm.client import Body, Choice, VllmClient

_STOPPED_EARLY = (
    "The vLLM server ended the output early, by a limit or an end token of its own. "
    "Start it with --generation-config vllm."
)
_UNCHECKED = (
    "The vLLM server cannot say whether the schema cut a value of this output short. "
    'To accept such an output, set on_cut to "report".'
)


class Stopped(Exception):
    """The run was stopped from outside."""


class GrammarViolation(JobError):
    """The server wrote a token that the job's grammar forbids. This happens with long runs of whitespace."""

    def __init__(self) -> None:
        super().__init__("generation_failed", "The vLLM server wrote a token that the job's grammar does not allow.")


class Completion:
    def __init__(self, server: VllmClient, target: Body, run: Run, sequence: Sequence) -> None:
        """`target` goes into every request, and names the model."""
        self._server, self._target, self._run, self._sequence = server, target, run, sequence
        self._generation, self._vocabulary = sequence.generation, sequence.sampler.vocabulary
        self._rules = grammar.build(self._generation) if sequence.sampler.constraint else None
        self._streamed: list[scores.Scores] = []
        self._rescored: list[scores.Scores] | None = None

    def result(self, one_line: bool) -> Result:
        """Raises JobError, Stopped or ServerUnavailable."""
        if self._sequence.limit:
            self._write(one_line)
        else:
            self._sequence.end(out_of_tokens=True)
        if isinstance(result := self._sequence.outcome(), JobError):
            raise result
        found = self._cut(result)
        if found is None and self._generation.on_cut:
            raise OutputError("vllm_refused", _UNCHECKED, hash_text(result.text))
        cut = None if found is None else validate_cuts(self._generation, result.text, found)
        return result.model_copy(update={"cut": cut, **self._reports()})

    def _write(self, one_line: bool) -> None:
        body = parameters.completion_body(self._sequence, one_line)
        with closing(self._server.stream(body | self._target)) as choices:
            for choice in choices:
                if self._run.done.is_set():
                    raise Stopped
                if "logprobs" in body:
                    self._streamed += scores.read(choice, choice.token_ids, body["logprobs"])
                if any(map(self._accept, choice.token_ids)):
                    return
        raise JobError("generation_failed", _STOPPED_EARLY)

    def _accept(self, token: int) -> bool:
        """Returns whether the output is complete."""
        if not 0 <= token < self._vocabulary.size:
            raise JobError("generation_failed", "The vLLM server wrote a token that the tokenizer does not have.")
        if (constraint := self._sequence.sampler.constraint) and token not in self._vocabulary.eos:
            # A matcher that has run into its limits is replaced, and asked again.
            while not constraint.matcher.validate_tokens([token]):
                if not constraint.recover():
                    raise GrammarViolation
        update = self._sequence.advance([SampledToken(token)], [])
        self._run.add(update)
        return update.is_last

    def _send(self, body: Body) -> Choice:
        if self._run.done.is_set():
            raise Stopped
        return self._server.complete(body | self._target).choices[0]

    def _scores(self) -> list[scores.Scores]:
        """Returns the scores of every token but the prompt's first."""
        if self._rescored is None:
            count = max(self._generation.logprobs or 0, cuts.TOP_LOGPROBS if self._rules else 0)
            self._rescored = scores.score(self._send, self._sequence.tokens, count)
        return self._rescored

    def _written(self) -> list[scores.Scores]:
        if self._rules:
            return self._scores()[self._sequence.prompt_tokens - 1 :]
        return self._streamed[: self._sequence.generated_tokens]

    def _cut(self, result: Result) -> list[Cut] | None:
        if not (self._rules and self._generation.format == "json" and cuts.are_possible(self._rules, result.parsed)):
            return []
        if self._sequence.media:
            return None
        return cuts.CutFinder(self._sequence, self._rules, self._send).find(self._written(), result.parsed)

    def _reports(self) -> Body:
        """Returns the result's `logprobs` and `prompt`.

        Without `logprobs`, the sequence has already echoed the prompt.
        """
        if (count := self._generation.logprobs) is None:
            return {}
        echo, vocabulary, sequence = self._generation.echo, self._vocabulary, self._sequence
        written = [each for each in self._written() if echo or each.token not in vocabulary.eos]
        reports: Body = {"logprobs": [each.reported(vocabulary, count) for each in written]}
        if echo:
            scored = (each.reported(vocabulary, count) for each in self._scores()[: sequence.prompt_tokens - 1])
            reports["prompt"] = [
                describe_token(vocabulary, sequence.tokens[0]),
                *(PromptToken(**dict(e)) for e in scored),
            ]
        return reports
