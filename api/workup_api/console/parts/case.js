// The form for a case. Findings and files belong to their case: when that is replaced, they are set aside, and not sent.

import { create } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { bind } from "../core/drafts.js";
import { listed, words } from "../core/format.js";
import { writeInterview } from "../core/interview.js";
import { isNote, mediaIn, textOf, withMedia } from "../core/media.js";
import { picker } from "./picker.js";
import { plan, planValues } from "./plan.js";
import { onReplaced, shelf } from "./shelf.js";
import { turnsPreview } from "./turns.js";
import { card, note, problems, segments, textArea } from "./widgets.js";

const PLACEHOLDERS = {
  Text: "Paste or type the case.",
  Interview: "Clinician: What brings you in?\nPatient: …\n\nBegin each turn with its speaker.",
};

function typedForm(given) {
  const media = mediaIn(given);
  if (typeof given === "string") return { kind: "Text", text: given, media };
  return isNote(given)
    ? { kind: "Text", text: textOf(given[0]), media }
    : { kind: "Interview", text: writeInterview(given), media };
}

function seenBy({ chain, find, title }) {
  const seeing = chain.filter((name) => find(name).sees_media).map(title);
  return seeing.length ? `They are given to ${listed(seeing)}.` : "No stage in the stage file sees them.";
}

/** For a chain that interviews. Without the mark, the case is the patient's opening words. */
function transcriptMark(values) {
  const onchange = ({ target }) => (values.interviewed = target.checked);
  const box = h("input", { type: "checkbox", checked: values.interviewed, onchange });
  return h(
    "div",
    h("label.option", box, "This is a finished transcript, so ask no questions"),
    h("p.hint", "Otherwise the case is the patient's opening words, and the model interviews them."),
  );
}

/** The values that `caseForm` starts from: those of an earlier request, or none. */
export const caseValues = (request, config) => ({
  ...planValues((request?.stages ?? config.chain).at(-1), request),
  ...typedForm(request?.case ?? ""),
  chain: config.chain,
  speakers: {},
  // The example that the fields hold, until its case is changed.
  example: null,
  aside: [],
  interviewed: request?.interviewed ?? false,
});

/** `done` is given the work-up, once the API has stored it. */
export function caseForm(config, examples, values, signal, done) {
  const area = bind(textArea({ rows: 14, "aria-label": "Case" }), values, "text");
  const files = picker(config, values.media, area, signal, seenBy(config));
  const fields = plan(config, config.chain, values);
  const turns = turnsPreview(values.speakers);
  const kinds = h("div");
  const setKind = (kind) => {
    values.kind = kind;
    area.placeholder = PLACEHOLDERS[kind];
    turns.update(kind === "Interview" ? values.text : "");
  };
  const draw = () => {
    area.value = values.text;
    fill(kinds, segments("Form of the case", Object.keys(PLACEHOLDERS), setKind, values.kind));
    setKind(values.kind);
    fields.showInputs();
  };

  const hasFindings = () => Object.keys(values.inputs).length > 0;
  const setFindings = (inputs) => {
    for (const name of Object.keys(values.inputs)) delete values.inputs[name];
    Object.assign(values.inputs, inputs);
    fields.showInputs();
  };
  /** `reason` is given the name of what is set aside. */
  const setAside = (reason, { findings = true, media = [] } = {}) => {
    const inputs = findings ? { ...values.inputs } : {};
    const what = [Object.keys(inputs).length > 0 && "findings", media.length > 0 && "files"].filter(Boolean);
    if (what.length) aside.put({ reason: reason(listed(what)), inputs, media });
    if (findings) setFindings({});
    files.draw();
  };
  const replaceAll = ({ kind, text, inputs, media }, example = null) => {
    const isUntouched = values.example && JSON.stringify(values.example.inputs) === JSON.stringify(values.inputs);
    const attached = values.media.splice(0, Infinity, ...media);
    if (attached.length || (!isUntouched && (values.text.trim() || hasFindings()))) {
      aside.put({
        reason: attached.length ? "Your case is set aside, with its files." : "What you typed is set aside.",
        media: attached,
        kind: values.kind,
        text: values.text,
        inputs: { ...values.inputs },
      });
    }
    Object.assign(values, { kind, text, example });
    setFindings(inputs);
    files.draw();
    draw();
  };
  const aside = shelf(values.aside, (item) => {
    if (item.kind) replaceAll(item);
    else {
      const findings = Object.keys(item.inputs).length > 0;
      const media = item.media.length ? values.media.splice(0, Infinity, ...item.media) : [];
      setAside((what) => `The other ${what} are set aside.`, { findings, media });
      if (findings) setFindings(item.inputs);
    }
    area.focus();
  });
  const elsewhere = Object.keys(values.inputs).filter((stage) => !config.chain.includes(stage));
  const unsent =
    elsewhere.length > 0 &&
    note(
      "warn",
      "Not sent.",
      `This chain has no stage for your extra input to ${listed(elsewhere.map(config.title))}.`,
    );

  onReplaced(area, () =>
    setAside((what) => `The ${what} are set aside, since their case was replaced.`, { media: values.media.splice(0) }),
  );
  area.addEventListener("input", () => {
    if (values.example) setAside(() => "The example's findings are set aside, since its case was changed.");
    values.example = null;
    setKind(values.kind);
  });
  draw();

  const offer = (example) => {
    const onclick = () => replaceAll({ ...typedForm(example.case), inputs: example.inputs }, example);
    return h("button.chip", { type: "button", onclick }, words(example.name.replaceAll("-", " ")));
  };
  // The examples are medical, so a chain for another field goes without them.
  const offers = examples.filter(({ inputs }) => Object.keys(inputs).every((stage) => config.chain.includes(stage)));

  const interviews = config.chain.some((name) => config.find(name).interview);
  const { element: problem, guard } = problems();
  const run = async () => {
    await files.ready();
    const { inputs, stages, ...options } = fields.read();
    const isText = values.kind === "Text" || (values.media.length > 0 && !area.value.trim());
    const body = {
      case: withMedia(isText ? area.value : turns.read(), values.media),
      inputs: onlySet(inputs),
      stages: stages.length < config.chain.length ? stages : undefined,
      release: config.named,
      chain: config.chainName,
      interviewed: (interviews && values.interviewed) || undefined,
      ...onlySet(options),
      ...Object.fromEntries(values.others.filter(({ kept }) => kept).map(({ name, value }) => [name, value])),
    };
    done(await create("v1/workups", body));
  };
  return h(
    "form.compose",
    { onsubmit: guard(run) },
    h(
      "section.card",
      h("header", h("h2", "Case"), kinds),
      h(
        "div.body",
        area,
        interviews && transcriptMark(values),
        turns.element,
        files.element,
        offers.length > 0 && h("div.examples", h("span.muted", "Or pick an example:"), offers.map(offer)),
        aside.element,
      ),
    ),
    card("Stages", fields.element, unsent, problem, h("button.primary.large", "Run work-up")),
  );
}

const onlySet = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
