// Formats numbers, times and names for display.

export const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 1 });
export const formatCount = (value, one, many = `${one}s`) => `${formatNumber(value)} ${value === 1 ? one : many}`;
export const formatBytes = (size) =>
  size < 1e6 ? `${Math.ceil(size / 1e3)} kB` : `${Number((size / 1e6).toFixed(1))} MB`;
export const formatList = (names) => new Intl.ListFormat("en-GB").format(names);
export const shortId = (id) => id.slice(0, 8);
export const formatTime = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short" });
export const formatDateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const secondsBetween = (start, end) => (new Date(end) - new Date(start)) / 1000;

export function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** `chief_complaint` and `chiefComplaint` are "Chief complaint". `HbA1c` and `pH` stay as they are. */
export function humanize(name) {
  const spaced = name
    .replace(/_+/g, " ")
    .replace(/(?<=[a-z]{2})[A-Z](?=[a-z]{2})/g, (letter) => ` ${letter.toLowerCase()}`)
    .trim();
  return spaced.replace(/^[a-z](?![A-Z])/, (letter) => letter.toUpperCase());
}
