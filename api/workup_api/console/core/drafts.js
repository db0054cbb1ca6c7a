// What has been typed and not sent. It outlasts a dialog or a look at another page, in memory alone.
// A reviewer's correction, an answer and awaited findings also outlast a reload, in sessionStorage, since a tablet
// drops tabs without asking.

const drafts = new Map();
// Unsent answers and findings, by their names in sessionStorage.
const replies = new Map();
const STORED = "workup-correction ";

/** A form's values, which its controls change in place. `source` is the id of the run that they were copied from. */
export function draftOf(form, source, start) {
  const name = `${form} ${source}`;
  if (!drafts.has(name)) drafts.set(name, { source, values: start, untouched: JSON.stringify(start) });
  return { values: drafts.get(name).values, discard: () => drafts.delete(name) };
}

/** Those that were copied from one run, or all. */
export function discardDrafts(source) {
  for (const [name, draft] of drafts) if (!source || draft.source === source) drafts.delete(name);
  for (const name of replies.keys()) if (name.startsWith(STORED + (source ?? ""))) replies.delete(name);
  for (const name of Object.keys(sessionStorage))
    if (name.startsWith(STORED + (source ?? ""))) sessionStorage.removeItem(name);
}

/** One reviewer's unsaved correction of one work-up. Writing nothing discards it. */
export function correctionOf(source, reviewer) {
  const name = `${STORED}${source} ${reviewer}`;
  return {
    read: () => JSON.parse(sessionStorage.getItem(name)),
    write: (values) => (values ? sessionStorage.setItem(name, JSON.stringify(values)) : sessionStorage.removeItem(name)),
  };
}

/**
 * The same for an unsent answer or findings. They are in sessionStorage only while the page is hidden or reloading,
 * since a browser may copy what stays there to its disk, where removing it does not wipe it.
 */
export function replyOf(source, form, author) {
  const name = `${STORED}${source} ${form} ${author}`;
  const write = (values) => {
    if (values) replies.set(name, values);
    else replies.delete(name);
    if (values && document.hidden) storeReplies();
    else sessionStorage.removeItem(name);
    return values;
  };
  return { read: () => write(replies.get(name) ?? JSON.parse(sessionStorage.getItem(name))), write };
}

function storeReplies() {
  for (const [name, values] of replies) sessionStorage.setItem(name, JSON.stringify(values));
}

addEventListener("pagehide", storeReplies);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) storeReplies();
  else for (const name of replies.keys()) sessionStorage.removeItem(name);
});

/** The ids of the work-ups that have such text. */
export function storedSources() {
  const names = [...replies.keys(), ...Object.keys(sessionStorage)].filter((name) => name.startsWith(STORED));
  return [...new Set(names.map((name) => name.split(" ")[1]))];
}

/** Makes a control show `values[name]`, and keep it up to date. */
export function bind(control, values, name) {
  control.value = values[name];
  for (const kind of ["input", "change"]) control.addEventListener(kind, () => (values[name] = control.value));
  return control;
}

/** After a sign-in that left this page and came back, perhaps as someone else. */
export function discardOthersCorrections(reviewer) {
  for (const name of Object.keys(sessionStorage))
    if (name.startsWith(STORED) && !name.endsWith(` ${reviewer}`)) sessionStorage.removeItem(name);
}

export const hasDraftsInMemory = () =>
  [...drafts.values()].some(({ values, untouched }) => JSON.stringify(values) !== untouched);

addEventListener("beforeunload", (event) => {
  if (hasDraftsInMemory()) event.preventDefault();
});
