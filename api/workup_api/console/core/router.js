// Shows the page that the URL fragment names. A fragment holds ids and filters, never a case or a key.
//
// A page is `async ({id, query, signal}) => elements`, and must include an h1. `signal` aborts when the user leaves it.

import { ApiError } from "./api.js";
import { h, setChildren } from "./dom.js";
import { keyHasChanged, resetAndReload } from "./auth.js";
import { emptyState, heading } from "../components/widgets.js";

const main = document.querySelector("main");
let pages, pageController, hasShown, scrollTimer;
let isLoading = true;

export function startRouter(patterns) {
  pages = patterns;
  // The browser would restore the scroll position before the page has loaded, so the router restores it instead.
  // Saving it is debounced, because Safari limits how often the history may be written.
  history.scrollRestoration = "manual";
  addEventListener("click", saveScrollPosition, true);
  addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(saveScrollPosition, 150);
  });
  addEventListener("hashchange", renderPage);
  addEventListener("keyrefused", renderPage);
  // The back-forward cache may restore this document after its key was removed or its text was erased.
  addEventListener("pagehide", leavePage);
  addEventListener("pageshow", ({ persisted }) => persisted && (keyHasChanged() ? resetAndReload() : renderPage()));
  renderPage();
}

export function navigate(path, { replace = false } = {}) {
  location[replace ? "replace" : "assign"](`#${path}`);
}

/** Replaces this page with another. The promise never resolves, because the other page is shown instead. */
export const redirect = (path) => new Promise(() => navigate(path, { replace: true }));

/** Stores a page's filters in the URL without reloading it. With `step`, it adds a history entry for Back. */
export function saveQueryInUrl(parameters, { step = false } = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  const address = `${location.hash.split("?")[0] || "#/"}${query && "?"}${query}`;
  history[step ? "pushState" : "replaceState"]({ scrollY }, "", address);
}

function saveScrollPosition() {
  if (!isLoading && scrollY !== history.state?.scrollY) history.replaceState({ scrollY }, "");
}

/** Clears the page, so that its text is not shown under the next page's URL while that page loads. */
function leavePage() {
  pageController?.abort();
  isLoading = true;
  setChildren(main, h("p.loading", "Loading…"));
}

export async function renderPage() {
  leavePage();
  const { signal } = (pageController = new AbortController());
  const [path, query] = (location.hash.slice(1) || "/").split("?");
  const [, section, id] = /^\/([a-z]*)(?:\/([\w-]+))?$/.exec(path) ?? [];
  const page = (id ? (pages[`/${section}/${id}`] ?? pages[`/${section}/:id`]) : pages[`/${section}`]) ?? notFoundPage;

  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const content = await page({ id, query: new URLSearchParams(query), signal }).catch((error) => {
    if (!(error instanceof ApiError || signal.aborted)) reportError(error);
    return error.status === 404 ? notFoundPage(error) : errorPage(error);
  });
  if (signal.aborted) return;
  const title = setChildren(main, content).querySelector("h1");
  document.title = `${title.textContent} · Workup`;
  if (hasShown) title.focus({ preventScroll: true });
  scrollTo(0, history.state?.scrollY ?? 0);
  [hasShown, isLoading] = [true, false];
}

async function notFoundPage({ message = "There is no page at this address." }) {
  return [heading("Not found"), emptyState(message, h("a.button", { href: "#/workups" }, "See the work-ups"))];
}

function errorPage({ message }) {
  return [heading("This page did not load"), emptyState(message, h("button", { onclick: renderPage }, "Try again"))];
}
