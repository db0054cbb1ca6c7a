// Shows the page that the address's fragment names. A fragment holds ids and filters, never a case or a key.
//
// A page is `async ({id, query, handover, signal}) => elements`, with an h1 among them. `signal` aborts when it is left.

import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { empty, heading } from "../parts/widgets.js";

const main = document.querySelector("main");
let pages, leaving, handed;

export function start(patterns) {
  pages = patterns;
  addEventListener("hashchange", show);
  show();
}

/** `handover` reaches the next page in memory. */
export function go(path, handover) {
  handed = handover;
  location.hash = path;
}

export async function show() {
  const first = !leaving;
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = (location.hash.slice(1) || "/").split("?");
  const [, section, id] = /^\/([a-z]*)(?:\/([\w-]+))?$/.exec(path) ?? [];
  const page = pages[id ? `/${section}/:id` : `/${section}`] ?? missing;
  const handover = handed;
  handed = undefined;

  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  // The last page's text must not stand under this page's address while it loads.
  fill(main, h("p.loading", "Loading…"));
  const content = await page({ id, query: new URLSearchParams(query), handover, signal }).catch((error) => {
    if (!(error instanceof ApiError || signal.aborted)) reportError(error);
    return error.status === 404 ? missing(error) : broken(error);
  });
  if (signal.aborted) return;
  const title = fill(main, content).querySelector("h1");
  document.title = `${title.textContent} · Workup`;
  if (!first) title.focus();
}

async function missing({ message = "There is no page at this address." }) {
  return [heading("Not found"), empty(message, h("a.button", { href: "#/workups" }, "See the work-ups"))];
}

function broken({ message }) {
  return [heading("This page did not load"), empty(message, h("button", { onclick: show }, "Try again"))];
}
