// Follows a stream of server-sent events to its `end`, and resumes it after a break with nothing repeated or dropped.
// It uses fetch, since EventSource cannot send a key.

import { ApiError, pause, READ_TIMEOUT, send } from "./api.js";
import { learnNames } from "./names.js";

/** `handlers` has a function for each kind of event. */
export async function follow(path, handlers, signal) {
  const headers = {};
  for (let delay = 0.25; !signal.aborted; delay = Math.min(delay * 2, 5)) {
    try {
      const response = await send("GET", path, { headers, signal, timeout: READ_TIMEOUT });
      for await (const { id, event, data } of read(response)) {
        delay = 0.25;
        if (id) headers["Last-Event-ID"] = id;
        handlers[event]?.(learnNames(JSON.parse(data)));
        if (event === "end") return;
      }
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError && error.passing)) throw error;
    }
    await pause(delay);
  }
}

async function* read(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    // A connection can die without closing.
    const timer = setTimeout(() => reader.cancel(), READ_TIMEOUT * 1000);
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(timer);
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const lines = block.split("\n").map((line) => /^(id|event|data): ?(.*)$/s.exec(line)?.slice(1));
      const fields = Object.fromEntries(lines.filter(Boolean));
      if (fields.data) yield fields;
    }
  }
}
