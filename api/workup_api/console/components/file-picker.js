// Attaches files to a form by the file dialog, drag and drop, or paste. The files are held only in memory.

import { announce, h, setChildren } from "../core/dom.js";
import { formatBytes, formatList } from "../core/format.js";
import { Attachment, extensionsOfKinds, KIND_PLURALS, kindOfFile } from "../core/media.js";
import { noticeBox } from "./widgets.js";

// The highest allowed WORKUP_MAX_MEDIA_BYTES. No server accepts more, so larger files are not read into memory.
const MAX_MEDIA_BYTES = 200_000_000;

/**
 * Updates `media` in place. `area` holds the text, which is required unless there are files.
 * `ready` resolves when the chosen files have been read, and `draw` redraws the list.
 */
export function filePicker(config, media, area, signal, seenBy = "") {
  // The supported kinds are unknown until a worker has loaded its model, so all are offered and the job checks them.
  const kinds = Object.keys(KIND_PLURALS).filter(
    (kind) => !config.media || [...config.media, ...config.letters].includes(kind),
  );
  const taken = formatList(kinds.map((kind) => KIND_PLURALS[kind]));
  const list = h("ol.files", { "aria-label": "Attached files" });
  const refusals = h("div.slot", { "aria-live": "assertive" });
  let reading = Promise.resolve();
  const addresses = [];

  const release = () => addresses.splice(0).forEach(URL.revokeObjectURL);
  const thumbnail = (medium) => {
    addresses.push(URL.createObjectURL(medium.blob()));
    return h("img", { src: addresses.at(-1), alt: "", onerror: ({ target }) => target.remove() });
  };
  const line = (medium, place) => {
    const onclick = () => {
      media.splice(place, 1);
      announce(`${medium.title} is removed.`);
      draw();
      ([...list.querySelectorAll("button")].at(Math.min(place, media.length - 1)) ?? button).focus();
    };
    return h(
      "li",
      h("span.step", place + 1),
      medium.kind === "image" && thumbnail(medium),
      h("bdi", medium.title),
      h("small.muted", formatBytes(medium.size)),
      h("button.quiet", { type: "button", "aria-label": `Remove ${medium.title}`, onclick }, "Remove"),
    );
  };
  const draw = () => {
    release();
    area.required = !media.length;
    if (!signal.aborted) setChildren(list, media.map(line));
  };

  const whyNot = (file) => {
    if (/\.(doc|rtf|odt)$/i.test(file.name)) return "Save it as DOCX or PDF.";
    if (!kindOfFile(file)) return `Its extension must be one of these: ${extensionsOfKinds(kinds).join(", ")}.`;
    if (!kinds.includes(kindOfFile(file)))
      return `This model takes ${taken}, but no ${KIND_PLURALS[kindOfFile(file)]}.`;
    if (!file.size) return "It is empty.";
    const total = media.reduce((sum, { size }) => sum + size, file.size);
    return (
      total > MAX_MEDIA_BYTES && `The files would have ${formatBytes(total)}, which is more than the server takes.`
    );
  };
  const addOne = async (file) => {
    const refuse = (why) => refusals.append(noticeBox("bad", [h("bdi", file.name), " is not attached."], why));
    if (whyNot(file)) return refuse(whyNot(file));
    const medium = await Attachment.read(file).catch(() => refuse("It cannot be read."));
    if (!medium) return;
    media.push(medium);
    announce(`${medium.title} is attached.`);
  };
  const add = (files) => {
    setChildren(refusals);
    for (const file of files) reading = reading.then(() => addOne(file));
    reading = reading.then(draw);
  };

  const input = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    accept: extensionsOfKinds(kinds)
      .map((suffix) => `.${suffix}`)
      .join(","),
    onchange: () => {
      add(input.files);
      input.value = "";
    },
  });
  const button = h("button", { type: "button", onclick: () => input.click() }, "Attach files");
  const hint = h("p.hint", `Or drop or paste ${taken}. ${seenBy}`);
  const offer = h("div.dropzone", button, input, hint);

  // Listens on the whole page, because the browser would navigate to a file that is dropped outside the drop zone.
  const onFiles = (name, work) => {
    const listener = (event) => {
      const given = event.dataTransfer ?? event.clipboardData;
      if (!given.types.includes("Files")) return;
      // A word processor or a spreadsheet adds a picture of the text that is copied.
      if (name === "paste" && ["text/plain", "text/html"].every((type) => given.types.includes(type))) return;
      event.preventDefault();
      offer.classList.toggle("over", name === "dragover");
      work?.(given.files);
    };
    document.addEventListener(name, listener, { signal });
  };
  onFiles("dragover");
  onFiles("dragleave");
  onFiles("drop", add);
  onFiles("paste", add);
  signal.addEventListener("abort", release);
  draw();
  return { element: [list, offer, refusals], ready: () => reading, draw };
}
