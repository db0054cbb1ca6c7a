// Text that has been typed but not sent. Drafts are kept in memory, so they survive closing a dialog or changing page.
//
// Amendments, answers and findings are also saved in sessionStorage, because a tablet may reload a tab at any time.

const drafts = new Map();
// Unsent answers and findings, by their sessionStorage keys.
const replies = new Map();
const STORAGE_PREFIX = "workup-correction ";

/** A form's draft. Its controls change `values` in place. `source` is the id of the run that it was copied from. */
export function formDraft(form, source, start) {
  const name = `${form} ${source}`;
  if (!drafts.has(name)) drafts.set(name, { source, values: start, untouched: JSON.stringify(start) });
  return { values: drafts.get(name).values, discard: () => drafts.delete(name) };
}

/** Discards the drafts that were copied from the run with this id, or all drafts if no id is given. */
export function discardDrafts(source) {
  for (const [name, draft] of drafts) if (!source || draft.source === source) drafts.delete(name);
  for (const name of replies.keys()) if (name.startsWith(STORAGE_PREFIX + (source ?? ""))) replies.delete(name);
  for (const name of Object.keys(sessionStorage))
    if (name.startsWith(STORAGE_PREFIX + (source ?? ""))) sessionStorage.removeItem(name);
}

/** Reads and writes one reviewer's unsaved amendment of one work-up. Writing null discards it. */
export function amendmentStorage(source, reviewer) {
  const name = `${STORAGE_PREFIX}${source} ${reviewer}`;
  return {
    read: () => JSON.parse(sessionStorage.getItem(name)),
    write: (values) =>
      values ? sessionStorage.setItem(name, JSON.stringify(values)) : sessionStorage.removeItem(name),
  };
}

/**
 * Reads and writes an unsent answer or unsent findings. They are in sessionStorage only while the page is hidden or
 * reloading, because a browser may copy sessionStorage to disk, where removing an item does not wipe it.
 */
export function replyStorage(source, form, author) {
  const name = `${STORAGE_PREFIX}${source} ${form} ${author}`;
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

/** The ids of the work-ups that have an unsent amendment, answer or findings. */
export function workupIdsWithDrafts() {
  const names = [...replies.keys(), ...Object.keys(sessionStorage)].filter((name) => name.startsWith(STORAGE_PREFIX));
  return [...new Set(names.map((name) => name.split(" ")[1]))];
}

/** Two-way binding between a form control and `values[name]`. */
export function bindControl(control, values, name) {
  control.value = values[name];
  for (const kind of ["input", "change"]) control.addEventListener(kind, () => (values[name] = control.value));
  return control;
}

/** Single sign-on leaves this page and returns to it, possibly as a different person. */
export function discardOtherPeoplesDrafts(reviewer) {
  for (const name of Object.keys(sessionStorage))
    if (name.startsWith(STORAGE_PREFIX) && !name.endsWith(` ${reviewer}`)) sessionStorage.removeItem(name);
}

export const hasDraftsInMemory = () =>
  [...drafts.values()].some(({ values, untouched }) => JSON.stringify(values) !== untouched);

addEventListener("beforeunload", (event) => {
  if (hasDraftsInMemory()) event.preventDefault();
});
