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
const DEEPEST = 200;

export class Digits {
  constructor(text) {
    this.text = text;
  }
}

/** The value so far, without a key that has no value yet. Undefined if there is none yet, or if this is not JSON. */
export function readJson(text) {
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
      if (string) add(readString(string));
      else if (mark === "{" || mark === "[") {
        const child = mark === "{" ? new Map() : [];
        add(child);
        if (open.push(child) > DEEPEST) return undefined;
      } else if (mark === "}" || mark === "]") {
        if (open.pop() === root) return undefined;
      } else if (LITERALS.has(bare)) add(LITERALS.get(bare));
      else if (/^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(bare)) add(new Digits(bare));
      else if (bare && index + whole.length < text.length) return undefined;
    }
  } catch {
    return undefined;
  }
  return root.length === 1 ? root[0] : undefined;
}

/** As `readJson`, but undefined unless the text is complete. */
export function readWholeJson(text) {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  return readJson(`${text} `);
}

/** What `readJson` gives, with the spaces that Python would put. */
export function writeJson(value) {
  if (value instanceof Digits) return value.text;
  if (Array.isArray(value)) return `[${value.map(writeJson).join(", ")}]`;
  if (!(value instanceof Map)) return JSON.stringify(value);
  return `{${[...value].map(([key, member]) => `${JSON.stringify(key)}: ${writeJson(member)}`).join(", ")}}`;
}

export const countTokens = (text) => [...text.matchAll(TOKEN)].length;

/** The same tokens on indented lines. */
export function indent(text) {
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

/** From the opening quote on. An escape that is cut off, or the first half of a pair, waits for its rest. */
function readString(start) {
  const whole = start.replace(/(\\u[\da-f]{0,3}$)|\\./gi, (escape, cut) => (cut ? "" : escape));
  return JSON.parse(`${whole}"`).replace(/[\ud800-\udbff]$/, "");
}
