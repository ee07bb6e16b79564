// Numbers, times and sentences as people read them.

import { element, having } from "./dom.js";

export const number = new Intl.NumberFormat("en").format;
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const ZONE = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" });
export const timeZone = () => ZONE.formatToParts().find((part) => part.type === "timeZoneName").value;

// Ages count from the server's clock, since the browser's may be wrong.
let clockOffset = 0;
const now = () => Date.now() / 1000 + clockOffset;

export function setClock(serverSeconds) {
  clockOffset = serverSeconds - Date.now() / 1000;
}

export function clock(then) {
  const date = new Date(then * 1000);
  const year = date.getFullYear() === new Date(now() * 1000).getFullYear() ? "" : ` ${date.getFullYear()}`;
  return having({ datetime: date.toISOString() }, element("time", `${DAY.format(date)}${year}, ${TIME.format(date)}`));
}

function ageText(then) {
  const seconds = Math.max(0, now() - then);
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit} ago`;
}

export const age = (then) => having({ datetime: new Date(then * 1000).toISOString() }, element("time.age", ageText(then)));
export const clockAndAge = (then) => [clock(then), " (", age(then), ")"];

export function refreshAges() {
  for (const time of document.querySelectorAll("time.age")) {
    const text = ageText(Date.parse(time.dateTime) / 1000);
    if (time.firstChild.data !== text) time.firstChild.data = text;
  }
}
