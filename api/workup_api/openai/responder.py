"""Answers a request with its jobs' results, whole or as a stream."""

from flask import Response

from workup.types import JobRequest
from workup_api.http import as_json
from workup_api.openai import jobs, plan, streams
from workup_api.openai.replies import Writer, heading, usage
from workup_api.openai.responses import output
from workup_api.openai.responses.events import EventStream
from workup_api.openai.responses.request import ResponseRequest, own_names


def answer(requests: list[JobRequest], writer: Writer) -> Response:
    """A chat or a completion."""
    if writer.asked.stream:
        return streams.respond(requests, lambda ids: streams.ChunkStream(ids, writer))
    ended = jobs.run(requests)
    first = ended[0][0]
    reply = {
        **heading(first, writer.object, writer),
        "system_fingerprint": jobs.engine_of(first),
        "choices": [writer.choice(index, job.id, result) for index, (job, result) in enumerate(ended)],
        "usage": usage([result for _, result in ended], writer.asked.n),
    }
    return as_json(writer.reply.model_validate(reply))


def respond(asked: ResponseRequest) -> Response:
    with own_names():
        requests = plan.chat(asked.chat)
        if asked.stream:
            return streams.respond(requests, lambda ids: EventStream(ids, asked))
        ((job, result),) = jobs.run(requests)
        return as_json(output.ended(asked, job, result))
