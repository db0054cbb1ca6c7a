// Shows the page that the address's fragment names. A fragment holds ids and filters, never a case or a key.
//
// A page is `async ({id, query, signal}) => elements`, with an h1 among them. `signal` aborts when it is left.

import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { keyHasChanged, startAfresh } from "./key.js";
import { empty, heading } from "../parts/widgets.js";

const main = document.querySelector("main");
let pages, leaving, hasShown, scrolling;
let isLoading = true;

export function start(patterns) {
  pages = patterns;
  // The browser would restore it before the page has loaded. Safari limits how often the history may be written.
  history.scrollRestoration = "manual";
  addEventListener("click", keepScroll, true);
  addEventListener("scroll", () => {
    clearTimeout(scrolling);
    scrolling = setTimeout(keepScroll, 150);
  });
  addEventListener("hashchange", show);
  addEventListener("keyrefused", show);
  // The browser may keep this document and bring it back, after its key is gone or its text erased.
  addEventListener("pagehide", leave);
  addEventListener("pageshow", ({ persisted }) => persisted && (keyHasChanged() ? startAfresh() : show()));
  show();
}

export function go(path, { replace = false } = {}) {
  location[replace ? "replace" : "assign"](`#${path}`);
}

/** A page that stands for another address. It never resolves, since the other page takes its place. */
export const redirect = (path) => new Promise(() => go(path, { replace: true }));

/** Puts a page's place in the address, without loading the page again. Back returns to the place before a `step`. */
export function keepPlace(parameters, { step = false } = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  const address = `${location.hash.split("?")[0] || "#/"}${query && "?"}${query}`;
  history[step ? "pushState" : "replaceState"]({ scrollY }, "", address);
}

function keepScroll() {
  if (!isLoading && scrollY !== history.state?.scrollY) history.replaceState({ scrollY }, "");
}

/** The last page's text must not stand under the next page's address while that loads. */
function leave() {
  leaving?.abort();
  isLoading = true;
  fill(main, h("p.loading", "Loading…"));
}

export async function show() {
  leave();
  const { signal } = (leaving = new AbortController());
  const [path, query] = (location.hash.slice(1) || "/").split("?");
  const [, section, id] = /^\/([a-z]*)(?:\/([\w-]+))?$/.exec(path) ?? [];
  const page = (id ? (pages[`/${section}/${id}`] ?? pages[`/${section}/:id`]) : pages[`/${section}`]) ?? missing;

  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const content = await page({ id, query: new URLSearchParams(query), signal }).catch((error) => {
    if (!(error instanceof ApiError || signal.aborted)) reportError(error);
    return error.status === 404 ? missing(error) : broken(error);
  });
  if (signal.aborted) return;
  const title = fill(main, content).querySelector("h1");
  document.title = `${title.textContent} · Workup`;
  if (hasShown) title.focus({ preventScroll: true });
  scrollTo(0, history.state?.scrollY ?? 0);
  [hasShown, isLoading] = [true, false];
}

async function missing({ message = "There is no page at this address." }) {
  return [heading("Not found"), empty(message, h("a.button", { href: "#/workups" }, "See the work-ups"))];
}

function broken({ message }) {
  return [heading("This page did not load"), empty(message, h("button", { onclick: show }, "Try again"))];
}
