// A printable view of the note that the server renders for a work-up.

import { getJson, READ_TIMEOUT_SECONDS, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { poll } from "../core/poll.js";
import { jobsWithOutput } from "../core/review.js";
import { renderPage } from "../core/router.js";
import { hasText } from "../core/runs.js";
import { emptyState, heading } from "../components/widgets.js";

const ALLOWED_TAGS = "h2 h3 h4 h5 h6 p br hr ul ol li strong em code pre blockquote table thead tbody tr th td".split(
  " ",
);
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"' };

export async function notePage({ id, signal }) {
  const read = () => getJson(`v1/workups/${id}`, signal);
  const workup = await read();
  const state = ({ status, history, jobs }) =>
    JSON.stringify([status, history.length, jobs.map((job) => [job.id, job.finished_at, job.text_state])]);
  poll(3, signal, async () => state(await read()) !== state(workup) && renderPage());

  const back = h("a.button", { href: `#/workups/${workup.id}` }, "Open the work-up");
  if (!workup.jobs.every(hasText)) return [heading("No note"), emptyState("Its text has expired or was erased.", back)];
  if (!jobsWithOutput(workup).length) return [heading("No note"), emptyState("It has no output.", back)];

  const page = await (
    await sendRequest("GET", `v1/workups/${id}/note?format=html`, { signal, timeout: READ_TIMEOUT_SECONDS })
  ).text();
  const [title, ...rest] = parseNoteHtml(page.slice(page.indexOf("<article>"), page.lastIndexOf("</article>")));
  const tools = h("div.buttons", back, h("button.primary", { onclick: () => print() }, "Print"));
  return h("article.sheet", heading(title.textContent, { tools }), rest);
}

/**
 * The console never lets the browser parse markup, so this builds the few elements that a note may contain.
 * The server closes every tag and uses only four entities. The page already has an h1, so any h1 here becomes an h2.
 */
function parseNoteHtml(xhtml) {
  const open = [h("div")];
  for (const [whole, closes, name, attributes] of xhtml.matchAll(/<(\/?)(\w+)([^>]*)>|[^<]+/g)) {
    const tag = name === "h1" ? "h2" : name;
    if (!tag) open.at(-1).append(whole.replace(/&(amp|lt|gt|quot);/g, (_, entity) => ENTITIES[entity]));
    else if (!ALLOWED_TAGS.includes(tag)) continue;
    else if (closes) open.pop();
    else {
      const element = open.at(-1).appendChild(h(tag, { start: /start="(\d+)"/.exec(attributes)?.[1] }));
      if (!attributes.endsWith("/")) open.push(element);
    }
  }
  return [...open[0].children];
}
