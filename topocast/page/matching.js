// Which nodes a text means: a name or a part of one, an FQDN, an instance or a host list, in any case.

import { naturally } from "./words.js";

const MAX_HOSTS = 200000;

// The names in a Slurm host list such as "gpu[01-04,07],login1". Null if it is broken or too long.
function expand(text) {
  const names = [];
  for (const item of text.match(/(?:[^\s,[\]]|\[[^[\]]*\])+|[[\]]/g) ?? []) {
    if (item === "[" || item === "]") return null;
    let starts = [""];
    for (const [index, piece] of item.split(/\[([^\]]*)\]/).entries()) {
      const endings = index % 2 ? numbers(piece) : [piece];
      if (!endings || names.length + starts.length * endings.length > MAX_HOSTS) return null;
      starts = starts.flatMap((start) => endings.map((ending) => start + ending));
    }
    for (const name of starts) names.push(name);
  }
  return names;
}

function numbers(ranges) {
  const all = [];
  for (const range of ranges.split(",")) {
    const [, first, last = first] = /^\s*(\d{1,15})\s*(?:-\s*(\d{1,15})\s*)?$/.exec(range) ?? [];
    if (!first || all.length + (last - first) > MAX_HOSTS) return null;
    for (let n = Number(first); n <= Number(last); n++) all.push(String(n).padStart(first.length, "0"));
  }
  return all;
}

const hostOf = (name) => name.split(".", 1)[0];

// Nodes that have left are found too, while a recent revision names them. `unknown` is the rest of a host list.
export function matchingNodes({ model, status }, text) {
  const wanted = text.toLowerCase();
  const listed = new Set((expand(wanted) ?? []).map((name) => name.replace(/\.$/, "")));
  const hosts = new Map([...listed].map((name) => [hostOf(name), name]));
  const [exact, partial, unknown] = [[], [], new Set(listed)];
  const named = [...status.recent, ...status.held].flatMap(({ changes }) => [...changes.removed, ...changes.added]);
  for (const name of new Set([...model.nodes.keys(), ...model.unplaced.keys(), ...named])) {
    const [lower, instance] = [name.toLowerCase(), model.nodes.get(name)?.instance.toLowerCase() ?? ""];
    const match = [lower, hostOf(lower), instance].find((one) => listed.has(one)) ?? hosts.get(lower);
    unknown.delete(match);
    if (match || lower === wanted) exact.push(name);
    else if (lower.includes(wanted) || instance.includes(wanted)) partial.push(name);
  }
  return { exact: exact.sort(naturally), partial: partial.sort(naturally), unknown: listed.size > 1 && exact.length ? [...unknown] : [] };
}
