// The media in a request's messages. File names and types come from the sender and are not trusted. A name is only
// shown as text, and a type is passed to the browser only if it cannot run scripts.

export const KIND_PLURALS = {
  image: "images",
  pdf: "PDFs",
  docx: "DOCX files",
  text: "text files",
  video: "video",
  audio: "audio",
};
const KIND_TITLES = {
  image: "Image",
  pdf: "PDF",
  docx: "DOCX file",
  text: "Text file",
  video: "Video",
  audio: "Audio",
  embeddings: "Prompt embeddings",
};
const DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
const DOCUMENT_KINDS = ["pdf", "docx", "text"];
// For each type of part: its kind, and the key that holds its data.
const PART_TYPES = {
  image_url: ["image", "url"],
  video_url: ["video", "url"],
  audio_url: ["audio", "url"],
  input_audio: ["audio", "data"],
  file: ["pdf", "file_data"],
  prompt_embeds: ["embeddings", "data"],
};
// Media types and their file extensions. Browsers do not recognise all of these extensions.
const EXTENSIONS_BY_TYPE = {
  "image/jpeg": "jpg jpeg jfif",
  "image/png": "png",
  "image/heic": "heic",
  "image/heif": "heif hif",
  "image/avif": "avif",
  "image/webp": "webp",
  "image/tiff": "tiff tif",
  "image/gif": "gif",
  "image/bmp": "bmp",
  "application/pdf": "pdf",
  [DOCX]: "docx",
  "text/plain": "txt",
  "text/markdown": "md",
  "text/csv": "csv",
  "text/tab-separated-values": "tsv",
  "video/mp4": "mp4 m4v",
  "video/quicktime": "mov",
  "video/webm": "webm",
  "video/x-matroska": "mkv",
  "video/x-msvideo": "avi",
  "video/3gpp": "3gp",
  "video/ogg": "ogv",
  "audio/wav": "wav",
  "audio/mpeg": "mp3",
  "audio/mp4": "m4a",
  "audio/aac": "aac",
  "audio/flac": "flac",
  "audio/ogg": "ogg oga opus",
  "audio/webm": "weba",
  "audio/aiff": "aiff aif",
  "audio/amr": "amr",
  "audio/x-caf": "caf",
};

const extensionsOfType = (type) => EXTENSIONS_BY_TYPE[type].split(" ");
const typeByExtension = (name) =>
  Object.keys(EXTENSIONS_BY_TYPE).find((type) =>
    extensionsOfType(type).some((suffix) => name.toLowerCase().endsWith(`.${suffix}`)),
  );
const kindOf = (type) => (type === "application/pdf" ? "pdf" : type === DOCX ? "docx" : type?.split("/")[0]);
/** Detects the kind as the API does: by the first bytes, then by the declared type, then by the file name. */
const documentKind = (base64, stated, name) =>
  [{ JVBER: "pdf", UEsDB: "docx" }[base64.slice(0, 5)], kindOf(stated), kindOf(typeByExtension(name)), "pdf"].find(
    (kind) => DOCUMENT_KINDS.includes(kind),
  );
export const kindOfFile = (file) => kindOf(typeOfFile(file));
const typeOfFile = ({ name, type }) =>
  typeByExtension(name) ?? (Object.hasOwn(EXTENSIONS_BY_TYPE, type) ? type : undefined);
export const extensionsOfKinds = (kinds) =>
  Object.keys(EXTENSIONS_BY_TYPE)
    .filter((type) => kinds.includes(kindOf(type)))
    .flatMap(extensionsOfType);

/** A content part that is not text. Its data is private, so that `JSON.stringify` of a draft does not copy it. */
export class Attachment {
  #part;
  #payload;
  #type;

  /** `turn` is the index of its message. `trailing` is true if it comes after that message's text. */
  constructor(part, turn = null, trailing = false) {
    const [kind, key] = PART_TYPES[part.type];
    const held = kind === "embeddings" ? part : part[part.type];
    this.#part = part;
    this.#payload = typeof held === "string" ? held : held[key];
    const stated = /^data:([^,;]*)/.exec(this.#payload)?.[1].toLowerCase();
    const byType = part.type === "file" && /^(image|video|audio)(?=\/|$)/.exec(stated)?.[0];
    this.name = typeof held.filename === "string" ? held.filename : "";
    this.kind = byType || (part.type === "file" ? documentKind(this.#base64, stated, this.name) : kind);
    const guesses = [
      stated?.replace("/x-", "/"),
      stated,
      typeByExtension(this.name),
      typeof held.format === "string" && typeByExtension(`.${held.format}`),
      "application/pdf",
      DOCX,
      "text/plain",
    ];
    this.#type = guesses.find((type) => Object.hasOwn(EXTENSIONS_BY_TYPE, type) && kindOf(type) === this.kind);
    Object.assign(this, { turn, trailing });
  }

  static read(file) {
    return new Promise((resolve, reject) => {
      const reader = new FileReader();
      const part = () => ({ type: "file", file: { filename: file.name, file_data: reader.result } });
      reader.onload = () => resolve(new Attachment(part()));
      reader.onerror = () => reject(reader.error);
      reader.readAsDataURL(file.slice(0, file.size, typeOfFile(file)));
    });
  }

  get part() {
    return this.#part;
  }

  get title() {
    return this.name || KIND_TITLES[this.kind];
  }

  /** The approximate size in bytes. */
  get size() {
    return Math.round((this.#base64.length * 3) / 4);
  }

  /** The extension matches the media type, so that a saved file cannot open as a web page or a program. */
  get savedName() {
    const name = this.name || this.kind;
    return kindOf(typeByExtension(name)) === this.kind
      ? name
      : `${name}.${this.#type ? extensionsOfType(this.#type)[0] : "bin"}`;
  }

  /** A document can hold scripts, so the browser is not told its type. */
  blob() {
    const text = atob(this.#base64);
    const bytes = new Uint8Array(text.length);
    for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
    return new Blob([bytes], {
      type: (!DOCUMENT_KINDS.includes(this.kind) && this.#type) || "application/octet-stream",
    });
  }

  get #base64() {
    return this.#payload.slice(this.#payload.indexOf(",") + 1);
  }
}

const partsOf = ({ content }) => (Array.isArray(content) ? content : []);
const isText = ({ type }) => type === "text";
export const textOf = (message) =>
  typeof message.content === "string"
    ? message.content
    : partsOf(message)
        .filter(isText)
        .map(({ text }) => text)
        .join("\n");

/** `given` is a string, a list of messages, or undefined. */
export function mediaIn(given) {
  return (Array.isArray(given) ? given : []).flatMap((message, turn) => {
    const firstText = partsOf(message).findIndex(isText);
    const medium = (part, place) =>
      isText(part) ? [] : new Attachment(part, turn, firstText >= 0 && place > firstText);
    return partsOf(message).flatMap(medium);
  });
}

/** Whether these messages are a single text with attached files, as opposed to a conversation. */
export const isTextWithFiles = (given) => given.length === 1 && !given[0].name && mediaIn(given).length > 0;

/** Adds the media to a text or to messages. Each file returns to its own user turn, or else to the last one. */
export function withMedia(given, media) {
  if (!media.length) return given;
  const turns = typeof given === "string" ? [{ role: "user", content: given }] : [...given];
  if (!turns.some(({ role }) => role === "user")) turns.push({ role: "user", content: "" });
  const last = turns.findLastIndex(({ role }) => role === "user");
  return turns.map(({ content, ...speaker }, place) => {
    const own = media.filter(({ turn }) => (turns[turn]?.role === "user" ? turn : last) === place);
    const parts = own.map(({ part }) => part);
    const after = own.findIndex(({ trailing }) => trailing);
    if (content.trim()) parts.splice(after < 0 ? own.length : after, 0, { type: "text", text: content });
    return { ...speaker, content: own.length ? parts : content };
  });
}
