// Calls the API. Paths are relative, so the console also works under a proxy's prefix.

import { h } from "./dom.js";
import { askForKey, storedKey } from "./auth.js";
import { cacheDisplayNames } from "./display-names.js";
import { errorMessage } from "./error-messages.js";

// In seconds. An event stream sends a keep-alive at least every 10 seconds, so it never reaches this timeout.
export const READ_TIMEOUT_SECONDS = 20;

// The idempotency key of each submission that got no response, and so may or may not have been stored.
const pendingIdempotencyKeys = new Map();

/** `status` is 0 if no response arrived. The third argument is the API's error body. */
export class ApiError extends Error {
  constructor(status, message, { code, detail, may_be_stored } = {}) {
    super(message);
    // An error without a code came from a proxy or the network, so the API may have received the request.
    Object.assign(this, { status, code, detail, mayBeStored: may_be_stored ?? (!code && (!status || status >= 500)) });
  }

  get isTransient() {
    return this.status === 0 || this.status === 429 || (this.status >= 500 && this.code !== "text_altered");
  }
}

/**
 * Sends a request, and returns the response or throws an `ApiError`. After a 401 it asks for a key and retries.
 * With a `timeout`, it fails if the response has not begun after that many seconds.
 */
export async function sendRequest(method, path, { body, headers, signal, timeout } = {}) {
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
    }).catch(() => throwUnavailable(signal));
    clearTimeout(timer);
    if (response.ok) return response;
    const error = await toApiError(response);
    if (error.status !== 401 && error.code !== "too_many_failures") throw error;
    await askForKey(key);
  }
}

export const requestJson = async (method, path, options) =>
  (await sendRequest(method, path, options)).json().then(cacheDisplayNames, () => throwUnavailable(options?.signal));
export const getJson = (path, signal) => requestJson("GET", path, { signal, timeout: READ_TIMEOUT_SECONDS });

/**
 * Submits work with an idempotency key, so that retrying after a lost response does not run it twice.
 * `discriminator` separates two identical submissions that are both intended, such as two resumes of one work-up.
 */
export async function submitOnce(path, body, discriminator) {
  const asked = JSON.stringify([path, body, discriminator]);
  // randomUUID is missing where the console is served over plain HTTP.
  if (!pendingIdempotencyKeys.has(asked))
    pendingIdempotencyKeys.set(asked, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const made = await requestJson("POST", path, {
    body,
    headers: { "Idempotency-Key": pendingIdempotencyKeys.get(asked) },
  }).catch((error) => {
    if (error.mayBeStored)
      error.message += " This may have been stored. It is safe to send it again unchanged: it runs only once.";
    // A refused request stored nothing, so its entry is dropped. The entry may hold large files.
    if (!error.isTransient) pendingIdempotencyKeys.delete(asked);
    throw error;
  });
  pendingIdempotencyKeys.delete(asked);
  return made;
}

/** Saves the response byte for byte, because an export's hashes cover those bytes. */
export async function download(path, name) {
  const address = URL.createObjectURL(await (await sendRequest("GET", path)).blob());
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

function throwUnavailable(signal) {
  signal?.throwIfAborted();
  throw new ApiError(0, "The API is unavailable. Check that it is running.");
}

async function toApiError(response) {
  const problem = await response.json().catch(() => ({}));
  return new ApiError(response.status, errorMessage(response.status, problem), problem);
}
