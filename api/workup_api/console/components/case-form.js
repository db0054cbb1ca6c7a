// The form for a new case. Findings and files belong to one case, so replacing the case sets them aside unsent.

import { submitOnce } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { bindControl } from "../core/drafts.js";
import { formatList, humanize } from "../core/format.js";
import { isTextWithFiles, mediaIn, textOf, withMedia } from "../core/media.js";
import { formatTranscript } from "../core/transcript-format.js";
import { filePicker } from "./file-picker.js";
import { initialPatientValues, patientFields } from "./patient.js";
import { onTextReplaced, setAsideList } from "./set-aside-list.js";
import { initialOptionValues, stageOptions } from "./stage-options.js";
import { turnsPreview } from "./turns-preview.js";
import { card, errorArea, noticeBox, segmentedControl, textArea } from "./widgets.js";

const PLACEHOLDERS = {
  Text: "Paste or type the case.",
  Interview: "Clinician: What brings you in?\nPatient: …\n\nBegin each turn with its speaker.",
};

function caseToFormValues(given) {
  const media = mediaIn(given);
  if (typeof given === "string") return { kind: "Text", text: given, media };
  return isTextWithFiles(given)
    ? { kind: "Text", text: textOf(given[0]), media }
    : { kind: "Interview", text: formatTranscript(given), media };
}

function describeMediaStages({ chain, find, title }) {
  const seeing = chain.filter((name) => find(name).sees_media).map(title);
  return seeing.length ? `They are given to ${formatList(seeing)}.` : "No stage in the stage file sees them.";
}

/** Shown for a stage chain with an interview. Unless it is ticked, the case is the patient's opening words. */
function finishedTranscriptCheckbox(values) {
  const onchange = ({ target }) => (values.interviewed = target.checked);
  const box = h("input", { type: "checkbox", checked: values.interviewed, onchange });
  return h(
    "div",
    h("label.option", box, "This is a finished transcript, so ask no questions"),
    h("p.hint", "Otherwise the case is the patient's opening words, and the model interviews them."),
  );
}

/** The initial values of `caseForm`, copied from an earlier request if there is one. */
export const initialCaseValues = (request, config) => ({
  ...initialOptionValues((request?.stages ?? config.chain).at(-1), request),
  ...caseToFormValues(request?.case ?? ""),
  chain: config.chain,
  patient: initialPatientValues(request),
  speakers: {},
  // The example that the fields hold, until its case is changed.
  example: null,
  aside: [],
  interviewed: request?.interviewed ?? false,
});

/** `done` is given the work-up, once the API has stored it. */
export function caseForm(config, examples, values, signal, done) {
  const area = bindControl(textArea({ rows: 14, "aria-label": "Case" }), values, "text");
  const files = filePicker(config, values.media, area, signal, describeMediaStages(config));
  const fields = stageOptions(config, config.chain, values);
  const turns = turnsPreview(values.speakers);
  const patient = patientFields(values.patient);
  const kinds = h("div");
  const setKind = (kind) => {
    values.kind = kind;
    area.placeholder = PLACEHOLDERS[kind];
    turns.update(kind === "Interview" ? values.text : "");
  };
  const draw = () => {
    area.value = values.text;
    setChildren(kinds, segmentedControl("Form of the case", Object.keys(PLACEHOLDERS), setKind, values.kind));
    setKind(values.kind);
    fields.showInputs();
  };

  const hasFindings = () => Object.keys(values.inputs).length > 0;
  const setFindings = (inputs) => {
    for (const name of Object.keys(values.inputs)) delete values.inputs[name];
    Object.assign(values.inputs, inputs);
    fields.showInputs();
  };
  /** `reason` is a function from the name of what is set aside to a sentence. */
  const setAside = (reason, { findings = true, media = [] } = {}) => {
    const inputs = findings ? { ...values.inputs } : {};
    const what = [Object.keys(inputs).length > 0 && "findings", media.length > 0 && "files"].filter(Boolean);
    if (what.length) aside.put({ reason: reason(formatList(what)), inputs, media });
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
    if (values.text.trim()) patient.clear();
    Object.assign(values, { kind, text, example });
    setFindings(inputs);
    files.draw();
    draw();
  };
  const aside = setAsideList(values.aside, (item) => {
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
    noticeBox(
      "warn",
      "Not sent.",
      `This chain has no stage for your extra input to ${formatList(elsewhere.map(config.title))}.`,
    );

  onTextReplaced(area, () =>
    setAside((what) => `The ${what} are set aside, since their case was replaced.`, { media: values.media.splice(0) }),
  );
  onTextReplaced(area, patient.clear);
  area.addEventListener("input", () => {
    if (values.example) setAside(() => "The example's findings are set aside, since its case was changed.");
    values.example = null;
    setKind(values.kind);
  });
  draw();

  const offer = (example) => {
    const onclick = () => replaceAll({ ...caseToFormValues(example.case), inputs: example.inputs }, example);
    return h("button.chip", { type: "button", onclick }, humanize(example.name.replaceAll("-", " ")));
  };
  // Examples whose inputs need other stages are hidden, so a non-medical stage chain does not offer them.
  const offers = examples.filter(({ inputs }) => Object.keys(inputs).every((stage) => config.chain.includes(stage)));

  const interviews = config.chain.some((name) => config.find(name).interview);
  const { element: problem, guard } = errorArea();
  const run = async () => {
    await files.ready();
    const { inputs, stages, ...options } = fields.read();
    const isText = values.kind === "Text" || (values.media.length > 0 && !area.value.trim());
    const body = {
      case: withMedia(isText ? area.value : turns.read(), values.media),
      inputs: withoutEmpty(inputs),
      stages: stages.length < config.chain.length ? stages : undefined,
      patient: patient.read(),
      release: config.named,
      chain: config.chainName,
      interviewed: (interviews && values.interviewed) || undefined,
      ...withoutEmpty(options),
      ...Object.fromEntries(values.others.filter(({ kept }) => kept).map(({ name, value }) => [name, value])),
    };
    done(await submitOnce("v1/workups", body));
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
        interviews && finishedTranscriptCheckbox(values),
        turns.element,
        files.element,
        offers.length > 0 && h("div.examples", h("span.muted", "Or pick an example:"), offers.map(offer)),
        aside.element,
        patient.element,
      ),
    ),
    card("Stages", fields.element, unsent, problem, h("button.primary.large", "Run work-up")),
  );
}

const withoutEmpty = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
