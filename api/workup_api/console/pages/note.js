// The server's note of a work-up, to print.

import { get, READ_TIMEOUT, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { poll } from "../core/poll.js";
import { outputsOf } from "../core/review.js";
import { show } from "../core/router.js";
import { isKept } from "../core/stages.js";
import { empty, heading } from "../parts/widgets.js";

const TAGS = "h2 h3 h4 h5 h6 p br hr ul ol li strong em code pre blockquote table thead tbody tr th td".split(" ");
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"' };

export async function notePage({ id, signal }) {
  const read = () => get(`v1/workups/${id}`, signal);
  const workup = await read();
  const state = ({ status, history, jobs }) =>
    JSON.stringify([status, history.length, jobs.map((job) => [job.id, job.finished_at, job.text_state])]);
  poll(3, signal, async () => state(await read()) !== state(workup) && show());

  const back = h("a.button", { href: `#/workups/${workup.id}` }, "Open the work-up");
  if (!workup.jobs.every(isKept)) return [heading("No note"), empty("Its text has expired or was erased.", back)];
  if (!outputsOf(workup).length) return [heading("No note"), empty("It has no output.", back)];

  const page = await (await send("GET", `v1/workups/${id}/note?format=html`, { signal, timeout: READ_TIMEOUT })).text();
  const [title, ...rest] = elementsOf(page.slice(page.indexOf("<article>"), page.lastIndexOf("</article>")));
  const tools = h("div.buttons", back, h("button.primary", { onclick: () => print() }, "Print"));
  return h("article.sheet", heading(title.textContent, { tools }), rest);
}

/**
 * The console never has the browser parse markup, so this builds the few elements that a note may have.
 * The server closes every tag, and writes these four entities alone. A page has one h1, so any here becomes an h2.
 */
function elementsOf(xhtml) {
  const open = [h("div")];
  for (const [whole, closes, name, attributes] of xhtml.matchAll(/<(\/?)(\w+)([^>]*)>|[^<]+/g)) {
    const tag = name === "h1" ? "h2" : name;
    if (!tag) open.at(-1).append(whole.replace(/&(amp|lt|gt|quot);/g, (_, entity) => ENTITIES[entity]));
    else if (!TAGS.includes(tag)) continue;
    else if (closes) open.pop();
    else {
      const element = open.at(-1).appendChild(h(tag, { start: /start="(\d+)"/.exec(attributes)?.[1] }));
      if (!attributes.endsWith("/")) open.push(element);
    }
  }
  return [...open[0].children];
}
