"""OpenAI's Responses API, without stored state. A `request` becomes a chat, whose answer is `output` or `events`."""
