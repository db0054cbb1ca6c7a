// Shows a work-up's patient, and has the form fields for entering one.

import { h, setChildren } from "../core/dom.js";
import { bindControl } from "../core/drafts.js";
import { field, noticeBox } from "./widgets.js";

const FIELDS = {
  id: ["Record number"],
  name: ["Full name"],
  system: ["Numbering system", "The URI by which your FHIR server knows such numbers."],
};

export const patientLabel = ({ patient }) =>
  patient && [patient.name && [h("bdi", patient.name), ", "], h("bdi", patient.id)];

export const patientBanner = (run) =>
  run.patient &&
  noticeBox("plain", "Patient:", patientLabel(run), run.patient.system && h("small", ` (${run.patient.system})`));

export const initialPatientValues = (request) => ({ id: "", name: "", system: "", ...request?.patient });

/**
 * `read` returns the request's `patient`, if any. Call `clear` when the case is replaced: it may be another patient's.
 */
export function patientFields(values) {
  const input = () => h("input", { dir: "auto", maxlength: 256, autocomplete: "off", spellcheck: "false" });
  const inputs = Object.fromEntries(Object.keys(FIELDS).map((name) => [name, bindControl(input(), values, name)]));
  const filled = () => Object.entries(values).filter(([, value]) => value.trim());
  const [remark, cleared] = [h("span.muted"), h("div.slot", { role: "status" })];
  const fields = Object.entries(FIELDS).map(([name, [label, hint]]) => field(label, inputs[name], hint));
  const about = h("p.hint", "It is shown to the reviewer and on the note. The model never gets it.");
  const element = h("details.more", h("summary", "Patient details", remark), h("div.stack", about, cleared, fields));
  const update = () => {
    inputs.id.required = filled().length > 0;
    remark.textContent = element.open || !filled().length ? "" : ` · ${values.name || values.id}`;
  };
  element.open = filled().length > 0;
  element.addEventListener("toggle", update);
  element.addEventListener("input", () => (update(), setChildren(cleared)));
  element.addEventListener("invalid", () => (element.open = true), true);
  update();
  return {
    element,
    read: () => (filled().length ? Object.fromEntries(filled()) : undefined),
    clear() {
      if (!filled().length) return;
      for (const name of Object.keys(FIELDS)) inputs[name].value = values[name] = "";
      setChildren(cleared, noticeBox("warn", "Cleared,", "since the case was replaced."));
      element.open = true;
      update();
    },
  };
}
