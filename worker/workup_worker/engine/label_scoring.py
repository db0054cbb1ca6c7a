"""A job that scores each of its labels, followed by the end-of-turn token, and answers with the likeliest."""

from typing import Any

import numpy as np

from workup.errors import JobError
from workup.types import Generation, Result
from workup_worker.engine.decode.logprobs import log_softmax
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.sequence import Prompt, Sequence, Update


class LabelScoringSequence(Sequence):
    """Its tokens are the prompt followed by one label at a time. With prefix caching, the prompt is computed once."""

    _label: str
    _scored_to: int

    def __init__(self, generation: Generation, prompt: Prompt, vocabulary: Vocabulary, **options: Any) -> None:
        super().__init__(generation, prompt, vocabulary, **options)
        if not vocabulary.eos:
            raise JobError("invalid_request", "`choose` needs a model that has a token to end its answer.")
        # After a word or `[/INST]`, a space comes before the label. After a line break or a control token, nothing
        # does.
        gap = "" if prompt.text[-1:].isspace() or prompt.text.endswith(">") else " "
        labels = {label.strip(): label for label in generation.choices or ()}
        self._labels = {label: self._tokenize_label(gap + bare) for bare, label in labels.items()}
        if (longest := max(map(len, self._labels.values()))) > self.capacity - self.prompt_tokens:
            raise JobError(
                "incomplete_json", f"The longest label needs {longest} tokens. Raise max_new_tokens.", "max_new_tokens"
            )
        self._waiting, self._scores = list(self._labels), dict.fromkeys(self._labels, 0.0)
        self._start_next_label()
        self._restarted = False

    @property
    def unscored_tokens(self) -> int:
        return len(self.tokens) - self._scored_to

    def take_restart_flag(self) -> bool:
        restarted, self._restarted = self._restarted, False
        return restarted

    def score(self, start: int, logits: np.ndarray) -> Update:
        for at in range(self._scored_to, start + len(logits) + 1):
            row = log_softmax(self._vocabulary, logits[at - start - 1])
            wanted = self._vocabulary.eos if at == len(self.tokens) - 1 else [self.tokens[at]]
            self._scores[self._label] += float(np.logaddexp.reduce(row[wanted]))
            self._scored_to = at + 1
        if self.unscored_tokens:
            return Update(self)
        if self._waiting:
            self._start_next_label()
            return Update(self)
        self._label = max(self._scores, key=self._scores.__getitem__)
        self.tokens[self.prompt_tokens :] = self._labels[self._label]
        self._scored_to = len(self.tokens)
        return Update(self, self._label.strip(), written=True)

    def _tokenize_label(self, label: str) -> list[int]:
        tokens = self._vocabulary.grammar_tokenizer.tokenize_bytes(label.encode())
        if b"".join(self._vocabulary.pieces[token] for token in tokens) != label.encode():
            raise JobError("invalid_request", "A label holds a control token, or text that the tokenizer changes.")
        return [*tokens, self._vocabulary.eos[0]]

    def _start_next_label(self) -> None:
        self._label = self._waiting.pop(0)
        self.tokens[self.prompt_tokens :] = self._labels[self._label]
        self._scored_to, self._restarted = self.prompt_tokens, True

    def _result(self) -> Result:
        scores = np.array(list(self._scores.values()))
        shares = np.exp(scores - np.logaddexp.reduce(scores)).tolist()
        counts = {"prompt_tokens": self.prompt_tokens, "generated_tokens": self.generated_tokens}
        probabilities = dict(zip(self._scores, shares, strict=True))
        return Result(text=self._label.strip(), finish_reason="stop", cut=[], probabilities=probabilities, **counts)
