// What to do in the console about a failed stage, by its error code.

const MORE_TOKENS = {
  change: "max_new_tokens",
  advice: "Resume with a higher token limit, or let the output be closed early.",
};
const FEWER_TOKENS = { change: "max_new_tokens", advice: "Resume with a lower token limit." };
const SHORTER_INPUT = { change: "inputs", advice: "Resume with less extra input, or run a shorter case." };
const SHORTER_CASE = { change: "case", advice: "Press “Edit and run again”, and shorten the case." };
// A resume keeps the case and its files.
const FILES = { change: "case", advice: "Press “Edit and run again”, and replace or remove the file." };
const REMEDIES = {
  incomplete_json: MORE_TOKENS,
  incomplete_text: MORE_TOKENS,
  cache_exceeded: FEWER_TOKENS,
  value_cut: { change: "on_cut", advice: "Raise the schema's limit, or resume and let a cut value be marked." },
  invalid_media: FILES,
  unsupported_media: FILES,
  media_too_large: FILES,
  no_invocation: {
    change: "release",
    advice: "The stage file has to be corrected. Resume on a release that has the fix.",
  },
  too_many_items: {
    change: "release",
    advice: "A reviewer can shorten the list in the earlier output. Or resume on a release that limits it.",
  },
  expression_failed: {
    change: "release",
    advice: "A reviewer can amend the earlier output that the expression reads. Or resume on another release.",
  },
  no_question: {
    change: "inputs",
    advice: "Resume with extra input for the interview, or on a release that ends it there.",
  },
};
// The expression read the failed stage's own output, which other input may change.
const OWN_EXPRESSION = {
  change: "inputs",
  advice: "Resume with other input for that stage, or on a release whose expression allows for this output.",
};

/** `{change, advice}` if the stage would fail again unless the request field named by `change` is changed. */
export function remedyFor({ jobs }) {
  const place = jobs.findIndex(({ status }) => status === "failed");
  const { code, param } = jobs[place]?.error ?? {};
  if (param === "prompt" || code === "context_exceeded") return place ? SHORTER_INPUT : SHORTER_CASE;
  if (code === "expression_failed" && jobs[place].started_at) return OWN_EXPRESSION;
  return REMEDIES[code];
}
