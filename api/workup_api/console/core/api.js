// Calls the API. Paths are relative, so the console also works under a proxy's prefix.

import { h } from "./dom.js";
import { askForKey, storedKey } from "./key.js";

/** `status` is 0 when no answer came. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** The response, if it is a success. After a 401 it asks for the key, and tries again. */
export async function send(method, path, { body, headers, signal } = {}) {
  for (;;) {
    const key = storedKey();
    const response = await fetch(path, {
      method,
      signal,
      body: body && JSON.stringify(body),
      headers: {
        ...headers,
        ...(body && { "Content-Type": "application/json" }),
        ...(key && { Authorization: `Bearer ${key}` }),
      },
    }).catch(() => {
      signal?.throwIfAborted();
      throw new ApiError(0, "The API does not answer. Check that it is running.");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await explain(response);
    if (key === storedKey()) await askForKey();
  }
}

export const call = async (method, path, options) => (await send(method, path, options)).json();
export const get = (path, signal) => call("GET", path, { signal });

/** Saves the bytes as they came, since an export's hashes cover them. */
export async function download(path, name) {
  const address = URL.createObjectURL(await (await send("GET", path)).blob());
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** Runs `refresh` at intervals while the tab is in view. The shell says when the API is down, so this need not. */
export async function poll(seconds, signal, refresh) {
  for (await pause(seconds); !signal?.aborted; await pause(seconds)) {
    if (document.hidden) continue;
    await refresh().catch((error) => {
      if (!(error instanceof ApiError || signal?.aborted)) reportError(error);
    });
  }
}

async function explain(response) {
  const { detail = `The API answered with status ${response.status}.` } = await response.json().catch(() => ({}));
  const named = ({ loc, msg }) => (loc.length > 1 ? `${loc[1]}: ${msg}` : msg);
  return new ApiError(response.status, Array.isArray(detail) ? detail.map(named).join("; ") : detail);
}
