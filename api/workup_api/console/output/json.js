// Reads JSON that may stop at any character, as it does while a model writes it.
//
// Objects are Maps and numbers keep their digits, so what is shown is what was written: JSON.parse would reorder
// keys that look like integers, and round long numbers.

const TOKEN = /\s*(?:("(?:[^"\\]|\\.)*)("|\\?$)|([{}[\],:])|([^\s{}[\],:"]+))/gsy;
const LITERALS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);
const MAX_DEPTH = 200;

export class RawNumber {
  constructor(text) {
    this.text = text;
  }
}

/** Parses the value so far, omitting a key that has no value yet. Undefined if it is empty or is not JSON. */
export function parsePartialJson(text) {
  const root = [];
  const open = [root];
  let key;
  const add = (value) => {
    const parent = open.at(-1);
    if (Array.isArray(parent)) parent.push(value);
    else if (key !== undefined) parent.set(key, value);
    else if (typeof value === "string") return void (key = value);
    else throw new SyntaxError();
    key = undefined;
  };
  try {
    for (const { 0: whole, 1: string, 3: mark, 4: bare, index } of text.matchAll(TOKEN)) {
      if (string) add(parsePartialString(string));
      else if (mark === "{" || mark === "[") {
        const child = mark === "{" ? new Map() : [];
        add(child);
        if (open.push(child) > MAX_DEPTH) return undefined;
      } else if (mark === "}" || mark === "]") {
        if (open.pop() === root) return undefined;
      } else if (LITERALS.has(bare)) add(LITERALS.get(bare));
      else if (/^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(bare)) add(new RawNumber(bare));
      else if (bare && index + whole.length < text.length) return undefined;
    }
  } catch {
    return undefined;
  }
  return root.length === 1 ? root[0] : undefined;
}

/** Like `parsePartialJson`, but undefined unless the text is complete. */
export function parseCompleteJson(text) {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  return parsePartialJson(`${text} `);
}

/** Serialises a value from `parsePartialJson`, with the same spacing as Python's `json.dumps`. */
export function stringifyJson(value) {
  if (value instanceof RawNumber) return value.text;
  if (Array.isArray(value)) return `[${value.map(stringifyJson).join(", ")}]`;
  if (!(value instanceof Map)) return JSON.stringify(value);
  return `{${[...value].map(([key, member]) => `${JSON.stringify(key)}: ${stringifyJson(member)}`).join(", ")}}`;
}

export const countTokens = (text) => [...text.matchAll(TOKEN)].length;

/** Pretty-prints JSON without changing its tokens. The JSON may be incomplete. */
export function indentJson(text) {
  const tokens = [...text.matchAll(TOKEN)].map(([token]) => token.trimStart());
  let depth = 0;
  const line = (change) => `\n${"  ".repeat(Math.max(0, (depth += change)))}`;
  const opens = (token) => token === "{" || token === "[";
  const closes = (token) => token === "}" || token === "]";
  const spaced = tokens.map((token, place) => {
    if (opens(token)) return closes(tokens[place + 1]) ? token : token + line(1);
    if (closes(token)) return opens(tokens[place - 1]) ? token : line(-1) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token;
  });
  return spaced.join("");
}

/** Parses a string that lacks its closing quote. An incomplete escape or surrogate pair at the end is dropped. */
function parsePartialString(start) {
  const whole = start.replace(/(\\u[\da-f]{0,3}$)|\\./gi, (escape, cut) => (cut ? "" : escape));
  return JSON.parse(`${whole}"`).replace(/[\ud800-\udbff]$/, "");
}
