// What a person can do in the console about a work-up's stage that failed, by its error's code.

const OUT_OF_TOKENS = {
  change: "options",
  advice: "Resume with a higher token limit, or let the output be closed early.",
};
// A resume keeps the case and its files.
const FILES = { change: "case", advice: "Press “Edit and run again”, and replace or remove the file." };
const REMEDIES = {
  incomplete_json: OUT_OF_TOKENS,
  incomplete_text: OUT_OF_TOKENS,
  value_cut: { change: "options", advice: "Raise the schema's limit, or resume and let a cut value be marked." },
  invalid_media: FILES,
  unsupported_media: FILES,
  media_too_large: FILES,
  no_invocation: { change: "release", advice: "The stage file has to be corrected. Resume on a release that has the fix." },
};
const TOO_LONG = { change: "case", advice: "Press “Edit and run again”, and shorten the case." };

/** `{change, advice}`, if it would fail again without that change: of the "case", "options" or "release". */
export function remedyFor({ jobs }) {
  const place = jobs.findIndex(({ status }) => status === "failed");
  const code = jobs[place]?.error.code;
  // A later stage may have had no room for its own input, which a resume can shorten.
  return code === "context_exceeded" && place === 0 ? TOO_LONG : REMEDIES[code];
}
