// The files of a work-up or a job, and the stages that were given them.

import { h, setChildren, updateChildren } from "../core/dom.js";
import { formatBytes } from "../core/format.js";
import { card, detailsList } from "./widgets.js";

const TAG_BY_KIND = { image: "img", video: "video", audio: "audio" };

export class Gallery {
  #files = h("div.gallery");
  #stages = h("div");
  #objectUrls = [];
  element = card("Files", this.#stages, this.#files);

  constructor(signal) {
    this.element.hidden = true;
    this.signal = signal;
    signal.addEventListener("abort", () => this.clear());
  }

  /** The files are drawn only once, so that a recording keeps playing while the page updates. */
  show(media) {
    if (!media.length || !this.element.hidden || this.signal.aborted) return;
    setChildren(
      this.#files,
      media.map((medium) => this.#figure(medium)),
    );
    this.element.hidden = false;
  }

  /** Pairs of a heading and the titles of its stages. */
  setStages(pairs) {
    updateChildren(this.#stages, detailsList(...pairs.map(([name, titles]) => [name, titles.join(", ")])));
  }

  clear() {
    this.#objectUrls.splice(0).forEach(URL.revokeObjectURL);
    setChildren(this.#files);
    this.element.hidden = true;
  }

  #figure(medium) {
    const href = URL.createObjectURL(medium.blob());
    this.#objectUrls.push(href);
    const tag = TAG_BY_KIND[medium.kind];
    const onerror = ({ target }) => target.replaceWith(h("p.nothing", "This browser cannot show it."));
    const named =
      tag === "img" ? { alt: medium.title } : { controls: true, preload: "auto", "aria-label": medium.title };
    const save = h("a", { href, download: medium.savedName, "aria-label": `Download ${medium.title}` }, "Download");
    return h(
      "figure",
      h("div.tile", tag ? h(tag, { src: href, onerror, ...named }) : h("p.nothing", "Download it to open it.")),
      h("figcaption", h("bdi", medium.title), h("small.muted", formatBytes(medium.size)), save),
    );
  }
}
