// The parts that panels are made of.

import { link } from "./address.js";
import { element, having, keyed } from "./dom.js";
import { naturally, number } from "./words.js";

// One click adds no more than this, so that a list of 100,000 names cannot freeze a phone.
const MOST_AT_ONCE = 1000;
const opened = new Map();

export const lengthOf = (key, first) => opened.get(key) ?? first;
export const lengthen = ({ list, length }) => opened.set(list, Number(length));
export const moreButton = (key, length, text) => having({ "data-list": key, "data-length": length }, element("button.more", text));

// The first of `items`, and a button that opens the rest. `key` names the list, so that it stays open.
export function some(key, items, first, show) {
  const shown = items.slice(0, lengthOf(key, first));
  const rest = items.length - shown.length;
  return [shown.map(show), rest > 0 && moreButton(key, shown.length + MOST_AT_ONCE, `and ${number(rest)} more`)];
}

export function rows(key, items, first, show) {
  const [shown, more] = some(key, items, first, show);
  return items.length > 0 && keyed(key, element("div", element("ul.rows", shown), more));
}

export const nodeLink = (name) => keyed(name, link("node", name));
export const nodeLinks = (key, names, first = 72) =>
  names.length > 0 && element("div.names", some(key, [...names].sort(naturally), first, nodeLink));

export const title = (text, ...notes) => element("div.title", element("h2", text), element("p", notes));
export const part = (heading, ...children) =>
  children.flat(Infinity).some(Boolean) && keyed(heading, element("div.part", element("h3", heading), children));
export const muted = (...children) => element("p.muted", children);
export const state = (name) => element(`span.state.${name}`, name);
export const swatch = (kind) => element(`i.swatch.${kind}`);

// Pairs of a label and a value. One with no value is left out.
export const facts = (...pairs) =>
  element("dl", pairs.filter(([, ...value]) => value.flat(Infinity).some(Boolean)).map(([label, ...value]) =>
    keyed(label, element("div", element("dt", label), element("dd", value)))));

// Each row is a list of cells. `key` names the table, so that it stays open.
export function table(key, heads, items, first, cells) {
  const [shown, more] = some(key, items, first, (item) => element("tr", cells(item).map((cell) => element("td", cell))));
  const head = element("thead", element("tr", heads.map((text) => element("th", text))));
  return items.length > 0 && keyed(key, element("div", element("table", head, element("tbody", shown)), more));
}

// Lines of one colour that follow each other share an element, since a diff can have many thousands.
export function coloured(text) {
  const runs = [];
  for (const line of text.replaceAll("\n\n", "\n").split("\n")) {
    const tone = /^(---|\+\+\+|@@) /.test(line) ? "muted" : { "+": "added", "-": "removed", "~": "moved" }[line[0]] ?? "same";
    if (runs.at(-1)?.tone === tone) runs.at(-1).lines.push(line);
    else runs.push({ tone, lines: [line] });
  }
  return element("pre", runs.map(({ tone, lines }) => element(`span.${tone}`, `${lines.join("\n")}\n`)));
}

// `commandNote` says who can run it, and where.
export function command(text, { commandNote }) {
  // Each word is a box of its own, so that no line ends in the middle of an option.
  const words = text.split(" ").map((word, index) => [index && " ", element("span", word)]);
  return [element("div.command", element("code", words), element("button.copy", "Copy")), commandNote && muted(commandNote)];
}

// What to say while a reply is awaited or cannot be had.
export function progress({ data, failure }) {
  if (!failure) return !data && muted("Loading…");
  if (failure.code === 404 || failure.code === 400) return element("p.notice.degraded", `The server says: ${failure.message}`);
  const effect = data ? "This may be out of date" : "This could not be loaded";
  return element("p.notice.failing", `${effect}: ${failure.message}. The page keeps trying.`);
}
