// Numbers, times and names, as people read them.

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 1 });
export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const bytes = (size) => (size < 1e6 ? `${Math.ceil(size / 1e3)} kB` : `${Number((size / 1e6).toFixed(1))} MB`);
export const listed = (names) => new Intl.ListFormat("en-GB").format(names);
export const short = (id) => id.slice(0, 8);
export const clock = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short" });
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const between = (start, end) => (new Date(end) - new Date(start)) / 1000;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** `chief_complaint` and `chiefComplaint` are "Chief complaint". `HbA1c` and `pH` stay as they are. */
export function words(name) {
  const spaced = name
    .replace(/_+/g, " ")
    .replace(/(?<=[a-z]{2})[A-Z](?=[a-z]{2})/g, (letter) => ` ${letter.toLowerCase()}`)
    .trim();
  return spaced.replace(/^[a-z](?![A-Z])/, (letter) => letter.toUpperCase());
}
