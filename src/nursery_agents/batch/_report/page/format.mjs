// Formatting numbers, times and untrusted text for a reader.

const COLOUR_CODE = new RegExp(`${String.fromCharCode(27)}\\[[\\d;]*m`, "g");
const UNPRINTABLE = /(?![\n\t])[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu;
const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CENTS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const DAY = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short" });

/** Remove a terminal's colour codes, and escape each character that would hide or reorder text. */
export function printable(text) {
  const plain = text.replace(COLOUR_CODE, "").replaceAll("\r\n", "\n");
  return plain.replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

export function oneLine(text, limit) {
  const line = [...text.slice(0, 10 * limit).replace(/\s+/g, " ").trim()];
  return line.length > limit ? `${line.slice(0, limit - 1).join("")}…` : line.join("");
}

/** Like `oneLine`, but keep the end of a long text. */
export function oneLineEnd(text, limit) {
  const line = [...text.slice(-10 * limit).replace(/\s+/g, " ").trim()];
  return line.length > limit ? `…${line.slice(1 - limit).join("")}` : line.join("");
}

export const whole = (number) => WHOLE.format(number);
export const compact = (number) => COMPACT.format(number);
export const counted = (number, one, many = `${one}s`) =>
  `${whole(number)} ${number === 1 ? one : many}`;

export const money = (dollars) =>
  dollars > 0 && dollars < 0.00995 ? `$${dollars.toFixed(4)}` : CENTS.format(dollars);

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))} s`;
  const rounded = Math.round(seconds);
  if (rounded < 60) return `${rounded} s`;
  if (rounded < 3600) return twoUnits(rounded, "min", "s");
  return twoUnits(Math.round(seconds / 60), "h", "min");
}

function twoUnits(count, large, small) {
  const rest = count % 60;
  return `${whole(Math.floor(count / 60))} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

export const day = (date) => DAY.format(date).replace(",", "");

/** Return the time of day, exact enough to tell apart two times that differ by `step` seconds. */
export function clock(date, step = 60) {
  const text = date.toTimeString().slice(0, step < 60 ? 8 : 5);
  return step < 1 ? `${text}.${String(date.getMilliseconds()).padStart(3, "0")}` : text;
}

export const dayAndClock = (date, step) => `${day(date)} ${clock(date, step)}`;
