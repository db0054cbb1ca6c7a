"""Answers a request with its jobs' results, whole or as a stream."""

from flask import Response

from workup.types import JobRequest
from workup_api.http import as_json
from workup_api.openai import jobs, plan, streams
from workup_api.openai.replies import Writer, reply_header, usage
from workup_api.openai.responses import output
from workup_api.openai.responses.events import EventStream
from workup_api.openai.responses.request import ResponseRequest, responses_parameter_names


def answer(requests: list[JobRequest], writer: Writer) -> Response:
    """Responds to a chat or a completion."""
    if writer.params.stream:
        return streams.respond(requests, lambda ids: streams.ChunkStream(ids, writer))
    ended = jobs.run(requests)
    first = ended[0][0]
    reply = {
        **reply_header(first, writer.object, writer),
        "system_fingerprint": jobs.engine_of(first),
        "choices": [writer.choice(index, job.id, result) for index, (job, result) in enumerate(ended)],
        "usage": usage([result for _, result in ended], writer.params.n),
    }
    return as_json(writer.reply.model_validate(reply))


def respond(params: ResponseRequest) -> Response:
    with responses_parameter_names():
        requests = plan.chat(params.chat)
        if params.stream:
            return streams.respond(requests, lambda ids: EventStream(ids, params))
        ((job, result),) = jobs.run(requests)
        return as_json(output.final_response(params, job, result))
