// What is open is written after the # of the address, as in #node=gpu07&at=12, so that reloading and Back work.

import { element, having } from "./dom.js";

const revisionIn = (text) => (/^[1-9]\d{0,14}$/.test(text) ? Number(text) : null);

// `kind` and `value` name the detail. `at` is the revision asked for, and `pictured` the one that the picture shows.
export function address() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const [kind, value] = [...parts].find(([name]) => name !== "at") ?? ["", ""];
  const at = revisionIn(parts.get("at"));
  return { kind, value, at, pictured: kind === "revision" ? revisionIn(value) : at };
}

const TIMELESS = new Set(["revision", "history", "plan", "held", "sink"]);
let known = {};

// Unless `at` says otherwise, a link stays in the revision that is pictured. Null is the present.
export function href(kind, value = "", at = undefined) {
  if (known.hash !== location.hash) known = { hash: location.hash, ...address() };
  if (at === undefined) at = TIMELESS.has(kind) ? null : known.pictured;
  const detail = value === "" ? kind : `${kind}=${encodeURIComponent(String(value).toWellFormed?.() ?? value)}`;
  return `#${[detail, at && `at=${at}`].filter(Boolean).join("&")}`;
}

export const linkTo = (target, ...children) => having({ href: target }, element("a", children));
export const link = (kind, value, ...children) => linkTo(href(kind, value), children.length ? children : value);

// Typing replaces the address after its first letter, so that Back does not undo it letter by letter.
export function go(target, { replace = false } = {}) {
  if (target === (location.hash || "#")) return;
  history[replace ? "replaceState" : "pushState"](null, "", target);
  dispatchEvent(new Event("hashchange"));
}
