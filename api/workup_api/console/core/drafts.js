// What has been typed and not sent. It outlasts a dialog or a look at another page, in memory alone.

const drafts = new Map();

/** A form's values, which its controls change in place. `source` is the id of the run that they were copied from. */
export function draftOf(form, source, start) {
  const name = `${form} ${source}`;
  if (!drafts.has(name)) drafts.set(name, { source, values: start, untouched: JSON.stringify(start) });
  return { values: drafts.get(name).values, discard: () => drafts.delete(name) };
}

/** Those that were copied from one run, or all. */
export function discardDrafts(source) {
  for (const [name, draft] of drafts) if (!source || draft.source === source) drafts.delete(name);
}

/** Makes a control show `values[name]`, and keep it up to date. */
export function bind(control, values, name) {
  control.value = values[name];
  for (const kind of ["input", "change"]) control.addEventListener(kind, () => (values[name] = control.value));
  return control;
}

addEventListener("beforeunload", (event) => {
  if ([...drafts.values()].some(({ values, untouched }) => JSON.stringify(values) !== untouched))
    event.preventDefault();
});
