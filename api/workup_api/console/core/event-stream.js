// Reads server-sent events until `end`. After a disconnection it resumes without repeating or dropping an event.
// It uses fetch, because EventSource cannot send an Authorization header.

import { ApiError, READ_TIMEOUT_SECONDS, sendRequest, sleep } from "./api.js";
import { cacheDisplayNames } from "./display-names.js";

/** `handlers` has a function for each kind of event. */
export async function followEvents(path, handlers, signal) {
  const headers = {};
  for (let delay = 0.25; !signal.aborted; delay = Math.min(delay * 2, 5)) {
    try {
      const response = await sendRequest("GET", path, { headers, signal, timeout: READ_TIMEOUT_SECONDS });
      for await (const { id, event, data } of parseEvents(response)) {
        delay = 0.25;
        if (id) headers["Last-Event-ID"] = id;
        handlers[event]?.(cacheDisplayNames(JSON.parse(data)));
        if (event === "end") return;
      }
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError && error.isTransient)) throw error;
    }
    await sleep(delay);
  }
}

async function* parseEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    // A connection can die without closing.
    const timer = setTimeout(() => reader.cancel(), READ_TIMEOUT_SECONDS * 1000);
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
