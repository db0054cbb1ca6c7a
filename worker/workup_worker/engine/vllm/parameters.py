"""Converts a job to vLLM's parameters. All are sent, because the server would fill a gap with the model's defaults."""

import base64
import io

import torch

from workup.errors import JobError
from workup.schemas import grammar
from workup.types import Generation
from workup_worker.engine.decode.constraint import NO_FORCING
from workup_worker.engine.sequence import Sequence
from workup_worker.engine.vllm.client import Body

# At the lowest temperature that a job can have, sampling takes the likeliest token.
_GREEDY_TEMPERATURE = 1e-5
# vLLM raises any lower temperature to this minimum, and refuses one above this maximum.
_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.01, 2

# The parameters that ask for the single likeliest token.
GREEDY: Body = {
    "max_tokens": 1,
    "temperature": 0,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "watermarking": False,
    "ignore_eos": True,
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
}


def unsupported(what: str, remedy: str) -> JobError:
    return JobError("vllm_refused", f"This worker generates on vLLM, which cannot take {what}. {remedy}")


def check(generation: Generation) -> None:
    """Raises JobError for what vLLM would refuse or change."""
    if _samples(generation) and not _MIN_TEMPERATURE <= generation.temperature <= _MAX_TEMPERATURE:
        raise unsupported("this `temperature`", f"Give 0, or one from {_MIN_TEMPERATURE} to {_MAX_TEMPERATURE}.")
    if any(each.kind == "embeddings" for message in generation.messages or () for each in message.media):
        raise unsupported("prompt embeddings as a part of a message", "Send the whole prompt as `prompt_embeds`.")
    if generation.reasoning_tokens is not None or generation.hold_calls:
        raise unsupported("a job with reasoning or with constrained tool calls", "Use a worker without vLLM.")
    if generation.sources is not None or generation.lists or generation.choose or generation.confidence:
        raise unsupported("`x-quote`, `x-list`, `choose` or `confidence`", "Use a worker without vLLM.")
    # Such an output is scored after its prompt, and embeddings cannot be followed by tokens.
    if generation.prompt_embeds and generation.constrain and generation.format != "text":
        for name, is_asked in ("logprobs", generation.logprobs is not None), ("on_cut", generation.on_cut == "fail"):
            if is_asked:
                raise unsupported(f"`{name}` with both `prompt_embeds` and a grammar", "Leave one of them out.")


def completion_body(sequence: Sequence, one_line: bool) -> Body:
    """Stop strings are not sent. The worker looks for them itself, and closes the stream."""
    generation, sampler = sequence.generation, sequence.sampler
    body = {
        **GREEDY,
        "prompt": sequence.tokens[: sequence.prompt_tokens],
        "max_tokens": sequence.limit,
        "min_tokens": min(sampler.eos_from, sequence.limit),
        "stop_token_ids": sampler.vocabulary.eos,
        "repetition_penalty": generation.repetition_penalty or 1,
        **generation.model_dump(include={"frequency_penalty", "presence_penalty", "logit_bias"}),
    }
    if sequence.media and sequence.media.embeddings is not None:
        body |= embedding_parameters(sequence.media.embeddings)
    if _samples(generation):
        # vLLM treats a seed of -1 as no seed, so the seed is made non-negative.
        body |= {"temperature": generation.temperature, "top_p": sampler.top_p, "seed": generation.seed % 2**63}
        body["top_k"] = sampler.top_k if sampler.top_k < sampler.vocabulary.size else 0
    if sampler.constraint:
        body |= grammar_parameters(generation, one_line)
    elif generation.logprobs is not None:
        body["logprobs"] = generation.logprobs
    return body


def grammar_parameters(generation: Generation, one_line: bool = False) -> Body:
    if (found := grammar.build(generation)) is None:
        return {}
    return {"structured_outputs": {"grammar": NO_FORCING + grammar.for_vllm(found.rules, one_line)}}


def embedding_parameters(rows: torch.Tensor) -> Body:
    """Saves the checked rows to a new file. Cloning leaves out whatever else the caller's tensor storage held."""
    torch.save(rows.clone(), file := io.BytesIO())
    return {"prompt": None, "prompt_embeds": base64.b64encode(file.getbuffer()).decode()}


def _samples(generation: Generation) -> bool:
    return generation.do_sample and generation.temperature > _GREEDY_TEMPERATURE
