// Calls the API. Paths are relative, so the console also works under a proxy's prefix.

import { h } from "./dom.js";
import { askForKey, storedKey } from "./key.js";
import { learnNames } from "./names.js";
import { refusal } from "./wording.js";

// In seconds. A stream is never quiet for longer than 10.
export const READ_TIMEOUT = 20;

// The idempotency key of each submission whose fate is unknown.
const unanswered = new Map();

/** `status` is 0 when no answer came. The `problem` is the API's. */
export class ApiError extends Error {
  constructor(status, message, { code, detail, may_be_stored } = {}) {
    super(message);
    // With no code, the error is a proxy's.
    Object.assign(this, { status, code, detail, mayBeStored: may_be_stored ?? (!code && (!status || status >= 500)) });
  }

  get passing() {
    return this.status === 0 || this.status === 429 || (this.status >= 500 && this.code !== "text_altered");
  }
}

/**
 * The response, if it is a success. After a 401 it asks for the key, and tries again.
 * With a `timeout`, it fails if the answer has not begun after that many seconds.
 */
export async function send(method, path, { body, headers, signal, timeout } = {}) {
  for (;;) {
    const key = storedKey();
    const overdue = new AbortController();
    const timer = timeout && setTimeout(() => overdue.abort(), timeout * 1000);
    const response = await fetch(path, {
      method,
      signal: AbortSignal.any([overdue.signal, signal].filter(Boolean)),
      body: body && JSON.stringify(body),
      headers: {
        ...headers,
        ...(body && { "Content-Type": "application/json" }),
        ...(key && { Authorization: `Bearer ${key}` }),
      },
    }).catch(() => silence(signal));
    clearTimeout(timer);
    if (response.ok) return response;
    const error = await explain(response);
    if (error.status !== 401 && error.code !== "too_many_failures") throw error;
    await askForKey(key);
  }
}

export const call = async (method, path, options) =>
  (await send(method, path, options)).json().then(learnNames, () => silence(options?.signal));
export const get = (path, signal) => call("GET", path, { signal, timeout: READ_TIMEOUT });

/**
 * Submits work. If the answer is lost, the same submission made again finds what the first one stored.
 * `occasion` tells apart two submissions that look alike and are both meant, such as two resumes of one work-up.
 */
export async function create(path, body, occasion) {
  const asked = JSON.stringify([path, body, occasion]);
  // randomUUID is missing where the console is served over plain HTTP.
  if (!unanswered.has(asked)) unanswered.set(asked, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const made = await call("POST", path, { body, headers: { "Idempotency-Key": unanswered.get(asked) } }).catch(
    (error) => {
      if (error.mayBeStored) error.message += " This may have been stored. Sent again unchanged, it runs only once.";
      // A refusal stored nothing, and what was asked may hold large files.
      if (!error.passing) unanswered.delete(asked);
      throw error;
    },
  );
  unanswered.delete(asked);
  return made;
}

/** Saves the bytes as they came, since an export's hashes cover them. */
export async function download(path, name) {
  const address = URL.createObjectURL(await (await send("GET", path)).blob());
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

function silence(signal) {
  signal?.throwIfAborted();
  throw new ApiError(0, "The API does not answer. Check that it is running.");
}

async function explain(response) {
  const problem = await response.json().catch(() => ({}));
  return new ApiError(response.status, refusal(response.status, problem), problem);
}
