// The files of a work-up or a job, and the stages that were given them.

import { fill, h, refill } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { card, facts } from "./widgets.js";

const PLAYERS = { image: "img", video: "video", audio: "audio" };

export class Gallery {
  #files = h("div.gallery");
  #stages = h("div");
  #addresses = [];
  element = card("Files", this.#stages, this.#files);

  constructor(signal) {
    this.element.hidden = true;
    this.signal = signal;
    signal.addEventListener("abort", () => this.clear());
  }

  /** They are drawn once, so that a recording plays on while the page fills in. */
  show(media) {
    if (!media.length || !this.element.hidden || this.signal.aborted) return;
    fill(
      this.#files,
      media.map((medium) => this.#figure(medium)),
    );
    this.element.hidden = false;
  }

  /** Pairs of a heading and the titles of its stages. */
  setStages(pairs) {
    refill(this.#stages, facts(...pairs.map(([name, titles]) => [name, titles.join(", ")])));
  }

  clear() {
    this.#addresses.splice(0).forEach(URL.revokeObjectURL);
    fill(this.#files);
    this.element.hidden = true;
  }

  #figure(medium) {
    const href = URL.createObjectURL(medium.blob());
    this.#addresses.push(href);
    const tag = PLAYERS[medium.kind];
    const onerror = ({ target }) => target.replaceWith(h("p.nothing", "This browser cannot show it."));
    const named =
      tag === "img" ? { alt: medium.title } : { controls: true, preload: "auto", "aria-label": medium.title };
    const save = h("a", { href, download: medium.savedName, "aria-label": `Download ${medium.title}` }, "Download");
    return h(
      "figure",
      h("div.tile", tag ? h(tag, { src: href, onerror, ...named }) : h("p.nothing", "Download it to open it.")),
      h("figcaption", h("bdi", medium.title), h("small.muted", bytes(medium.size)), save),
    );
  }
}
