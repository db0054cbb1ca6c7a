"""Checks that the server has the base and the adapters that the worker names, and can do what jobs will ask."""

import json
import math
from pathlib import PurePath
from typing import NamedTuple

import torch

from workup.errors import JobError, SetupError
from workup.system import Settings
from workup.types import BASE, Generation
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.loading.sources import base_name_variants, name_variants
from workup_worker.engine.types import ModelSource, ModelSources
from workup_worker.engine.vllm import cuts, parameters, scores
from workup_worker.engine.vllm.client import Body, Choice, ModelCard, VllmClient

_PROBE_TEXT = "Pulse 72, and 37.1 °C"
_PROBE_TOKENS = 48


class ServedModels(NamedTuple):
    version: str
    # The model for each stage, including `base`.
    cards: dict[str, ModelCard]


class ServerState(NamedTuple):
    """Everything that is known about the server. A result is valid only if this was the same before and after it."""

    served: ServedModels
    system_fingerprint: str | None


class ServerInspector:
    """Its methods raise SetupError, with a message that says what to change."""

    def __init__(self, server: VllmClient, settings: Settings, sources: ModelSources, vocabulary: Vocabulary) -> None:
        self._server, self._settings, self._sources, self._vocabulary = server, settings, sources, vocabulary
        # Any tokens will do.
        self._prompt = [vocabulary.size // 2] * 2

    def served(self) -> ServedModels:
        """Lists the server's models, without generating anything."""
        version, cards = self._server.describe()
        adapters = [card for card in cards if card.parent]
        found = {stage: self._adapter(stage, source, adapters) for stage, source in self._sources.adapters.items()}
        return ServedModels(version, {BASE: self._base([card for card in cards if not card.parent]), **found})

    def state(self) -> ServerState:
        """Also generates one token, because only a completion carries the server's fingerprint."""
        served = self.served()
        try:
            reply = self._server.complete(self._request(served))
        except JobError as error:
            raise SetupError(f"{self._server.name} refuses a plain request. {error.message}") from None
        return ServerState(served, reply.system_fingerprint)

    def verified_state(self) -> ServerState:
        state = self.state()
        self._check_grammar(state.served)
        self._check_logprobs(state.served)
        self._check_adapters(state.served)
        return state

    def takes_embeddings(self, served: ServedModels, width: int) -> bool:
        """The server takes them if it was started with --enable-prompt-embeds."""
        try:
            self._server.complete(self._request(served) | parameters.embedding_parameters(torch.ones(1, width)))
        except JobError:
            return False
        return True

    def warnings(self, served: ServedModels) -> list[str]:
        return [
            f"The {stage} adapter is {source.name} here and {served.cards[stage].root} on the vLLM server. "
            "They are taken to be the same, since the server names it after the stage."
            for stage, source in self._sources.adapters.items()
            if not _is_same_model(source, served.cards[stage])
        ]

    def _base(self, cards: list[ModelCard]) -> ModelCard:
        name = self._sources.base.name
        for card in cards:
            if name_variants(card.root) & base_name_variants(name, self._settings) and card.max_model_len:
                return card
        other = cards[0].root if cards else "no model"
        raise SetupError(
            f"{self._server.name} serves {other}, but the base is {name}. Correct BASE_MODEL_ID or, if it is a copy "
            "of that model, add its name to WORKUP_BASE_MODEL_ALIAS."
        )

    def _adapter(self, stage: str, source: ModelSource, cards: list[ModelCard]) -> ModelCard:
        """The server's machine may have the same folder at another path.

        Its stage name and folder name must then match.
        """
        folder = PurePath(source.name.partition("@")[0]).name
        fitting = [card for card in cards if _is_same_model(source, card)]
        fitting += [card for card in cards if card.id == stage and PurePath(card.root).name == folder]
        if not fitting:
            remedy = f"Start it with --enable-lora --max-lora-rank 64 --lora-modules {stage}={source.name}."
            if source.commit and "@" in source.name:
                remedy = "vLLM cannot fetch a revision of an adapter. Download it, and give its folder to both."
            raise SetupError(f"{self._server.name} does not have the {stage} adapter {source.name}. {remedy}")
        return fitting[0]

    def _request(self, served: ServedModels) -> Body:
        return {**parameters.GREEDY, "model": served.cards[BASE].id, "prompt": self._prompt}

    def _check_grammar(self, served: ServedModels) -> None:
        """The server builds masks with its own tokenizer, so this also shows whether that matches the worker's."""
        trial = Generation(format="json", json_schema=json.dumps({"const": _PROBE_TEXT}))
        body = {**self._request(served), "max_tokens": _PROBE_TOKENS, "stop_token_ids": self._vocabulary.eos}
        try:
            tokens = self._server.complete(body | parameters.grammar_parameters(trial)).choices[0].token_ids
        except JobError:
            raise SetupError(
                f"{self._server.name} refuses Workup's grammars. Start it with "
                "--structured-outputs-config.backend guidance, and for a Mistral model with --tokenizer-mode hf."
            ) from None
        text = b"".join(self._vocabulary.pieces[token] for token in tokens if token < self._vocabulary.size)
        if text.strip() != f'"{_PROBE_TEXT}"'.encode():
            raise SetupError(
                f"{self._server.name} does not write what a grammar dictates, so its tokenizer is not this worker's. "
                "Give its --tokenizer and TOKENIZER_MODEL_ID the same one."
            )

    def _score(self, served: ServedModels, stage: str, tokens: list[int], count: int) -> list[scores.Scores]:
        def send(body: Body) -> Choice:
            return self._server.complete(body | {"model": served.cards[stage].id}).choices[0]

        return scores.score(send, tokens, count)

    def _check_logprobs(self, served: ServedModels) -> None:
        try:
            first = self._score(served, BASE, self._prompt, cuts.TOP_LOGPROBS)[0]
            chances = [math.exp(min(each, 1)) for each in first.likeliest.values()]
        except JobError:
            chances = []
        # Raw logits would add up to more than 1, and after a mask only the forced token would have any probability.
        if len(chances) < cuts.TOP_LOGPROBS or sum(chances) > 1.01 or not chances[1]:
            raise SetupError(
                f"{self._server.name} does not give the model's own log-probabilities. "
                "Start it without --logprobs-mode and --max-logprobs."
            )

    def _check_adapters(self, served: ServedModels) -> None:
        """vLLM silently skips an adapter's weights that match no layer, so each adapter must change the scores.

        The base is scored twice to measure the noise, because a busy server's results vary.
        """
        tokens = self._vocabulary.grammar_tokenizer.tokenize_str(_PROBE_TEXT)

        def scored(stage: str) -> list[float]:
            try:
                return [each.logprob for each in self._score(served, stage, tokens, 1)]
            except JobError as error:
                raise SetupError(f"{self._server.name} cannot run the stage {stage}. {error.message}") from None

        if not self._sources.adapters:
            return
        noise = math.dist(base := scored(BASE), scored(BASE))
        for stage, source in self._sources.adapters.items():
            if math.dist(base, scored(stage)) <= noise:
                raise SetupError(
                    f"The {stage} adapter {source.name} changes no log-probability on {self._server.name}. Its weights "
                    "match no layer there, or it is untrained. Check that it was saved from this base with PEFT."
                )


def _is_same_model(source: ModelSource, card: ModelCard) -> bool:
    return bool(name_variants(source.name) & name_variants(card.root))
