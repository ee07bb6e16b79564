// Elements are made from text nodes alone, so no name can become markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child);

// `spec` is a tag and its classes, as in "p.muted.small".
export function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  made.className = classes.join(" ");
  made.append(...present(children));
  return made;
}

export function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// A button that main.js acts on: `action` is "node" or "search".
export function link(action, value, ...children) {
  const button = element("button.link", children.length ? children : value);
  Object.assign(button.dataset, { action, value });
  return button;
}

const contents = new WeakMap();

// Does nothing while `basis` stays the same, and otherwise keeps the keyboard's place.
export function fill(parent, basis, build) {
  const key = JSON.stringify(basis);
  if (contents.get(parent) === key) return;
  contents.set(parent, key);
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.value;
  const opened = new Set([...parent.querySelectorAll("details[open]")].map((open) => open.firstChild.dataset.value));
  const children = present([build()]);
  parent.replaceChildren(...children);
  parent.hidden = !children.length;
  for (const control of parent.querySelectorAll("[data-value]")) {
    if (control.tagName === "SUMMARY" && opened.has(control.dataset.value)) control.parentNode.open = true;
  }
  if (focused) [...parent.querySelectorAll("[data-value]")].find((c) => c.dataset.value === focused)?.focus();
}

export function folded(key, label, ...children) {
  const summary = element("summary", label);
  summary.dataset.value = key;
  return element("details", summary, children);
}

export const title = (text, note) => element("div.title", element("h2", text), note && element("p", note));

export const counted = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

export const more = (total, shown) =>
  total > shown && element("span.muted", `and ${(total - shown).toLocaleString("en")} more`);

export const nodeLinks = (names, limit, total = names.length) =>
  element("div.names", names.slice(0, limit).map((name) => link("node", name)), more(total, Math.min(limit, names.length)));

export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

export const naturally = new Intl.Collator("en", { numeric: true }).compare;

// Ages count from the server's clock, since the browser's may be wrong.
let clockOffset = 0;

export function setClock(serverSeconds) {
  clockOffset = serverSeconds - Date.now() / 1000;
}

function ageText(then) {
  const seconds = Math.max(0, Date.now() / 1000 + clockOffset - then);
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit} ago`;
}

export function age(then) {
  if (!then) return element("span");
  const time = element("time", ageText(then));
  time.dateTime = time.title = new Date(then * 1000).toISOString();
  return time;
}

export function refreshAges() {
  for (const time of document.querySelectorAll("time")) time.textContent = ageText(Date.parse(time.dateTime) / 1000);
}
