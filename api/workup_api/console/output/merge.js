// A three-way merge of two edits of one JSON value, as `parsePartialJson` returns it.

import { stringifyJson } from "./json.js";

const same = (a, b) => stringifyJson(a) === stringifyJson(b);

/** `{value, conflicts}`. Where both edits changed a field, `mine` wins, and `conflicts` has the field's path. */
export function merge(base, mine, theirs, path = []) {
  const sides = [base, mine, theirs];
  if (same(mine, base)) return { value: theirs, conflicts: [] };
  if (same(theirs, base) || same(theirs, mine)) return { value: mine, conflicts: [] };
  if (sides.every((side) => side instanceof Map)) {
    const names = [...new Set([...theirs.keys(), ...mine.keys()])];
    const fields = names.map((name) => [name, merge(...sides.map((side) => side.get(name)), [...path, name])]);
    return {
      value: new Map(fields.map(([name, { value }]) => [name, value]).filter(([, value]) => value !== undefined)),
      conflicts: fields.flatMap(([, { conflicts }]) => conflicts),
    };
  }
  // List items are merged whole. Otherwise one reviewer's finding could get the status that the other reviewer gave to
  // a different finding.
  if (sides.every((side) => Array.isArray(side) && side.length === base.length)) {
    const agree = (item, at) => same(item, mine[at]) || same(item, theirs[at]) || same(mine[at], theirs[at]);
    if (base.every(agree))
      return { value: base.map((item, at) => (same(item, mine[at]) ? theirs[at] : mine[at])), conflicts: [] };
  }
  return { value: mine, conflicts: [path] };
}
