"""Reshapes a chat for its template. Outside compatibility mode, the template gets every message's text."""

import json
from collections.abc import Iterator
from typing import Any

from workup.types import Message, hash_text
from workup_worker.engine.prompt.templates import MISTRAL, ChatTemplate

Turn = dict[str, Any]


def candidate_chats(
    messages: list[Message], tools: list[Any] | None, template: ChatTemplate, compat: bool
) -> Iterator[list[Turn]]:
    """Yields the chat in one form after another, the least changed first, until the template accepts one."""
    turns = [_turn(message, template) for message in messages]
    if tools and not template.has_tools:
        listing = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
        turns.insert(0, {"role": "system", "content": f"You can call these functions:\n{listing}"})
    if template.text == MISTRAL:
        yield _join_system(_drop_late_system(turns) if compat else turns)
        return
    if sum(turn["role"] == "system" for turn in turns) > 1:
        merged = _joined([turn for turn in turns if turn["role"] == "system"])
        turns = [{"role": "system", "content": merged}, *(turn for turn in turns if turn["role"] != "system")]
    late = any(turn["role"] == "system" for turn in turns[1:])
    if template.has_late_system if late else template.has_system:
        yield from _fallback_forms(turns)
    if turns[0]["role"] == "system" and turns[1:2] and turns[1]["role"] == "assistant" and not template.has_system:
        turns = [{**turns[0], "role": "user"}, *turns[1:]]
    yield from _fallback_forms(_join_system(turns))


def _turn(message: Message, template: ChatTemplate) -> Turn:
    turn = message.model_dump(exclude_none=True)
    if not (isinstance(message.content, list) and template.takes_parts):
        turn["content"] = message.text
    if message.role == "developer" and not template.has_developer:
        turn["role"] = "system"
    if message.role == "tool" and not template.has_tool_role:
        turn = {"role": "user", "content": f"Function result: {message.text}"}
    if calls := [_with_parsed_arguments(call) for call in turn.pop("tool_calls", [])]:
        if template.has_tool_calls:
            turn["tool_calls"] = calls
        else:
            written = [json.dumps(call.get("function", call), ensure_ascii=False) for call in calls]
            turn["content"] = "\n".join(filter(None, [message.text, *written]))
    return turn


def _with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """OpenAI sends arguments as JSON text; templates expect an object."""
    try:
        return {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
    except (KeyError, TypeError, ValueError):
        return call


def _text(turn: Turn) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def _joined(turns: list[Turn]) -> str:
    return "\n\n".join(filter(None, (_text(turn).strip() for turn in turns)))


def _drop_late_system(turns: list[Turn]) -> list[Turn]:
    """Reproduces a bug of the old four-adapter service, for adapters that were trained with it."""
    opens = [turn["role"] for turn in turns[:2]] == ["system", "user"]
    return [turn for at, turn in enumerate(turns) if turn["role"] != "system" or (at == 0 and opens)]


def _join_system(turns: list[Turn]) -> list[Turn]:
    """A system message joins the next user turn or, if none follows, the last one."""
    joined: list[Turn] = []
    pending: list[Turn] = []
    for turn in turns:
        if turn["role"] == "system":
            pending.append(turn)
        elif turn["role"] == "user" and pending:
            joined.append({**turn, "content": _joined([*pending, turn])})
            pending = []
        else:
            joined.append(turn)
    if pending:
        last = max((at for at, turn in enumerate(joined) if turn["role"] == "user"), default=None)
        if last is None:
            return [{"role": "user", "content": _joined(pending)}, *joined]
        joined[last] = {**joined[last], "content": _joined([joined[last], *pending])}
    return joined


def _fallback_forms(turns: list[Turn]) -> Iterator[list[Turn]]:
    yield turns
    turns = [_with_short_ids(turn) for turn in turns]
    yield turns
    alternating: list[Turn] = []
    for turn in turns:
        before = alternating[-1] if alternating else {"role": "system"}
        if turn["role"] == "assistant" and before["role"] == "system":
            alternating.append({"role": "user", "content": ""})
        elif turn["role"] == before["role"] in ("user", "assistant") and "tool_calls" not in before:
            turn = {**turn, "content": _joined([alternating.pop(), turn])}
        alternating.append(turn)
    yield alternating


def _with_short_ids(turn: Turn) -> Turn:
    """Mistral's templates want a tool call's id to have nine characters."""
    turn = dict(turn)
    if "tool_call_id" in turn:
        turn["tool_call_id"] = hash_text(turn["tool_call_id"])[:9]
    if "tool_calls" in turn:
        turn["tool_calls"] = [{**call, "id": hash_text(str(call.get("id")))[:9]} for call in turn["tool_calls"]]
    return turn
