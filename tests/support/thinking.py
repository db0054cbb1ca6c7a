"""A model that thinks and calls tools as a test dictates."""

import copy
from functools import cache

import numpy as np

from tests.support.engines import scripted_engine, vocabulary_of
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampling_batch import SamplingBatch

TEMPLATE = (
    "{{ strftime_now('%d %B %Y') }}{% if tools %} tools{% endif %}{% for m in messages %} {{ m.content }}{% endfor %}"
    "{% if opened %}<think>\n{% elif enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)


@cache
def thinking_tokenizer(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.add_tokens(["[TOOL_CALLS]", "[ARGS]"], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def sample_like_a_device(logits, chunks):
    """Greedy, and every row at once, from the masks alone."""
    draws = SamplingBatch(chunks)
    allowed = np.unpackbits(draws.masks.view(np.uint8), axis=1, bitorder="little")[:, : logits.shape[1]]
    tokens = np.where(allowed, logits, -np.inf).argmax(1)
    draws.report_masked_best(tokens != logits.argmax(1))
    return draws.picks(tokens.tolist(), logits[draws.reported])


SAMPLERS = {"host": sample_on_host, "device": sample_like_a_device}


def engine_that_prefers(tokenizer, *texts, **options):
    """An engine whose model goes on with the first text that begins with its output. After any other, it ends."""
    vocabulary = vocabulary_of(tokenizer)
    names = [vocabulary.spelling(token) for token in range(vocabulary.size)]
    ids = {name: token for token, name in enumerate(names)}

    def model(prompt, output):
        row, written = np.zeros(len(names)), b"".join(names[token] for token in output)
        row[tokenizer.eos_token_id] = 1
        for place, text in reversed(list(enumerate(map(str.encode, texts)))):
            if text.startswith(written):
                rest = text[len(written) :]
                wanted = [ids.get(rest[:size]) for size in range(1, 16)] if rest else [tokenizer.eos_token_id]
                for token in filter(None, wanted):
                    row[token] = 1000 - 100 * place + len(names[token])
        return row

    engine = scripted_engine(tokenizer, model, **{"step_tokens": 64, "cheap_tokens": 16, **options})
    engine.info.reasons = engine.info.template_has_date = engine.info.template_has_tools = True
    return engine
