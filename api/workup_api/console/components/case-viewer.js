// Shows the case beside the outputs. It highlights quotes, and lets a reviewer pick one by mouse, touch or keyboard.

import { answerIndexes } from "../core/conversation.js";
import { announce, h, setChildren, updateChildren } from "../core/dom.js";
import { textOf } from "../core/media.js";
import { occurrencesOf, scrollWithin, SENTENCE_SEGMENTER } from "../output/quotes.js";
import { letterText } from "./letter-text.js";
import { caseText, extraInputs, transcript } from "./transcript.js";

const WORD_SEGMENTER = new Intl.Segmenter(undefined, { granularity: "word" });
const ARROW_KEY_STEPS = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: 10, ArrowUp: -10 };

export class CaseViewer {
  // A long case scrolls, and must be focusable so that the keyboard can scroll it.
  #text = h("div.case", { tabindex: 0, role: "region", "aria-label": "Text that was sent" });
  #help = h("div.picking", { hidden: true });
  element = h("div", this.#help, this.#text);
  // The last selection, as `{block, start, end}`. A tap on a button would otherwise lose it.
  #selected = null;
  #picking = null;
  #highlighted;

  constructor(config, signal) {
    this.config = config;
    document.addEventListener("selectionchange", () => this.#saveSelection(), { signal });
    this.#text.addEventListener("keydown", (event) => this.#picking && this.#onKey(event));
  }

  get turns() {
    return this.request?.case ?? this.request?.messages;
  }

  /**
   * `request` belongs to a work-up, or to a job of this `stage`. It includes `letters` once a job has read them.
   * Without a request, the `placeholder` is shown.
   */
  show(request, stage, placeholder) {
    if (request && request === this.request) return;
    this.stopPicking();
    Object.assign(this, { request, stage });
    this.#selected = null;
    if (request) this.#draw();
    else updateChildren(this.#text, placeholder);
  }

  /** Only the case scrolls to the quote. If the page scrolled, the finding would move from under the mouse. */
  highlight(quote) {
    if (!this.request || this.#picking || this.#selected || JSON.stringify(quote) === JSON.stringify(this.#highlighted))
      return;
    this.#draw(quote);
    const mark = this.#text.querySelector("mark.quote");
    if (mark) scrollWithin(this.#text, mark);
    // The answer to a quoted question comes into view with it.
    const answer = mark?.closest("dl > div")?.nextElementSibling?.querySelector(".answer-to-quote");
    if (answer) [answer, mark].forEach((each) => scrollWithin(this.#text, each));
  }

  /** Every whole-word occurrence of `words`, in the same form as a result's `quotes`. */
  find(words) {
    const { case: given, inputs = {}, letters = [] } = this.request ?? { case: [] };
    const answer = (turn) =>
      answerIndexes(given, turn)
        .map((at) => textOf(given[at]))
        .join("\n");
    const turns = () => given.map((each, turn) => [textOf(each), { source: "case", turn, answer: answer(turn) }]);
    const sources = [
      ...(typeof given === "string" ? [[given, { source: "case", turn: null }]] : turns()),
      ...Object.entries(inputs).map(([stage, text]) => [text, { source: `inputs.${stage}`, turn: null }]),
      ...letters.map(({ text, turn, attachment }) => [text, { source: "attachment", turn, attachment }]),
    ];
    const places = [];
    for (const [text, origin] of words.trim() ? sources : []) {
      const segments = WORD_SEGMENTER.segment(text);
      const isBoundary = (at) => at === text.length || segments.containing(at).index === at;
      for (let at = text.indexOf(words), counted = 0, start = 0; at >= 0; at = text.indexOf(words, at + 1)) {
        if (!isBoundary(at) || !isBoundary(at + words.length)) continue;
        [start, counted] = [start + [...text.slice(counted, at)].length, at];
        places.push({ ...origin, start, end: start + [...words].length });
      }
    }
    return { places };
  }

  /** Resolves with the picked text, or with undefined if the reviewer cancels. `kind` is "words" or "sentence". */
  pick(kind) {
    this.stopPicking();
    if (this.#selected) return Promise.resolve(this.#takeSelection(kind));
    this.#draw();
    return new Promise((resolve) => {
      const end = (words) => {
        [this.#picking, this.#selected, this.#help.hidden] = [null, null, true];
        resolve(words);
      };
      const units = this.#blocks().flatMap((block) =>
        quotableUnits(block.textContent, kind).map((at) => ({ block, ...at })),
      );
      this.#picking = { kind, units, from: 0, to: 0, end };
      const use = h("button.primary", { onclick: () => end(this.#takeSelection(kind)) }, "Use these words");
      const how = "Select the words. Or move with the arrow keys, add more with Shift, and press Enter.";
      setChildren(
        this.#help,
        h("p.hint", how),
        h("div.buttons", use, h("button", { onclick: () => end() }, "Go back")),
      );
      this.#help.hidden = false;
      this.#text.focus();
      announce(how);
      if (units.length) this.#showPick();
    });
  }

  stopPicking() {
    this.#picking?.end();
  }

  #blocks = () => [...this.#text.querySelectorAll("p[dir]")];

  #draw(quote) {
    if (!this.request) return;
    const {
      case: given,
      messages,
      prompt,
      prompt_embeds,
      input,
      inputs = input ? { [this.stage]: input } : {},
    } = this.request;
    const own = messages ?? prompt;
    const none = prompt_embeds ? "The prompt was given as embeddings." : "It has no case or prompt of its own.";
    const from = (...sources) => occurrencesOf(quote).filter(({ source }) => sources.includes(source));
    this.#highlighted = quote;
    setChildren(
      this.#text,
      given
        ? caseText(given, from("case"))
        : own
          ? transcript(own, { places: from("prompt", "messages") })
          : h("p.nothing", none),
      (this.request.letters ?? []).map((letter) => letterText(letter, from("attachment"))),
      extraInputs(
        Object.entries(inputs).map(([stage, text]) => [this.config.title(stage), text, from(`inputs.${stage}`)]),
      ),
    );
  }

  #saveSelection() {
    const selection = getSelection();
    const range = selection.rangeCount > 0 && selection.getRangeAt(0);
    const block = range && this.#blocks().find((each) => each.contains(range.startContainer));
    if (block && range.collapsed) this.#selected = null;
    // Moving to a text field also clears the selection. Otherwise Pick could use it minutes later.
    if (!block && document.activeElement.matches("textarea, input")) this.#selected = null;
    if (!block || range.collapsed) return;
    const before = new Range();
    before.setStart(block, 0);
    before.setEnd(range.startContainer, range.startOffset);
    const start = String(before).length;
    this.#selected = { block, start, end: start + String(range).length };
  }

  /** The selection, widened to whole units. */
  #takeSelection(kind) {
    const { block, start, end } = this.#selected ?? {};
    const touched = quotableUnits(block?.textContent ?? "", kind).filter(
      (unit) => unit.end > start && unit.start < end,
    );
    this.#selected = null;
    getSelection().removeAllRanges();
    return touched.length ? block.textContent.slice(touched[0].start, touched.at(-1).end) : undefined;
  }

  #onKey(event) {
    const pick = this.#picking;
    if (event.key === "Escape") pick.end();
    else if (event.key === "Enter") pick.end(this.#takeSelection(pick.kind));
    else if (event.key in ARROW_KEY_STEPS && pick.units.length) {
      const step = pick.kind === "words" ? ARROW_KEY_STEPS[event.key] : Math.sign(ARROW_KEY_STEPS[event.key]);
      const to = Math.max(0, Math.min(pick.units.length - 1, pick.to + step));
      if (!event.shiftKey) pick.from = pick.to = to;
      else if (pick.units[to].block === pick.units[pick.from].block) pick.to = to;
      this.#showPick();
      announce(String(getSelection()));
    } else return;
    event.preventDefault();
  }

  #showPick() {
    const { units, from, to } = this.#picking;
    const [{ block, start }, { end }] = [units[Math.min(from, to)], units[Math.max(from, to)]];
    getSelection().setBaseAndExtent(block.firstChild, start, block.firstChild, end);
    this.#selected = { block, start, end };
    scrollWithin(this.#text, getSelection().getRangeAt(0));
  }
}

/**
 * Splits a text into the words or sentences that can be quoted. As in the API, a hyphen joins two words, and a number
 * keeps its sign, decimal point, fraction and comparator. The API may treat several of these sentences as one, and then
 * refuses a quote of only part of it.
 */
function quotableUnits(text, kind) {
  const units = [];
  for (const { segment, index, isWordLike } of (kind === "words" ? WORD_SEGMENTER : SENTENCE_SEGMENTER).segment(text)) {
    if (kind === "words" ? !isWordLike : !segment.trim()) continue;
    const end = index + segment.trimEnd().length;
    const gap = text.slice(units.at(-1)?.end ?? 0, index);
    const isNumber = kind === "words" && /^\d/.test(segment);
    if (units.length && (gap === "-" || (isNumber && /^[/:–]$/.test(gap)))) units.at(-1).end = end;
    else {
      const sign = isNumber ? /(?:[<>≤≥]=? ?)?[-−+±~]?\.?$/.exec(gap.slice(-5))[0] : "";
      units.push({ start: end - segment.trim().length - sign.length, end });
    }
  }
  return units;
}
