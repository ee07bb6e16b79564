// Finds every name that the page shows, and lists the results by their kind.

import { href, link, linkTo } from "./address.js";
import { element, keyed } from "./dom.js";
import { matchingNodes } from "./matching.js";
import { muted, nodeLink, part, rows, some } from "./parts.js";
import { stagesOf } from "./pipeline.js";
import { cableText, problemRows } from "./problems.js";
import { counted, naturally } from "./words.js";

let last = {};
const byFit = (a, b) => b.isExact - a.isExact || naturally(a.label, b.label);

// Each result has the `kind` and `value` of its address. In each kind, whole names come before parts of names.
export function find(view, text) {
  const { model, status } = view;
  if (last.text === text && last.model === model && last.revision === status.recent[0]?.revision) return last;
  // The tools print a GUID as 0x2c903..., with or without its first zeros.
  const guid = /^0x0*([0-9a-f]{1,16})$/i.exec(text)?.[1].toLowerCase();
  const spellings = [text.toLowerCase(), ...(guid ? [guid, `s-${guid.padStart(16, "0")}`] : [])];
  const [wanted, whole] = [guid?.length > 3 ? guid : spellings[0], new Set(spellings)];
  const among = (kind, candidates) =>
    candidates
      .map(([value, label, ...others]) => ({ kind, value, label, names: [label, ...others].filter(Boolean).map((name) => name.toLowerCase()) }))
      .filter(({ names }) => names.some((name) => name.includes(wanted)))
      .map((result) => ({ ...result, isExact: result.names.some((name) => whole.has(name)) }))
      .sort(byFit);
  const { exact, partial, unknown } = matchingNodes(view, text);
  const nodes = [...exact, ...partial].map((value, index) => ({ kind: "node", value, isExact: index < exact.length }));
  const real = (id) => [model.addresses.get(id), model.addresses.get(id), id, model.descriptions.get(id), model.others.get(id)?.description];
  // A group that matches by its own name is meant as a whole. Otherwise the result is the real switch that matches.
  const switches = [...model.switches.keys()].flatMap((id) => {
    const [label, members] = [model.labelOf(id), among("switch", (model.groups.get(id) ?? []).map(real))];
    const [own] = among("switch", [[id, label, id]]);
    const isMember = members.length > 0 && (!own || (members[0].isExact && !whole.has(label.toLowerCase())));
    const found = isMember ? { ...members[0], label: label === members[0].label ? label : `${members[0].label}, in ${label}` } : own;
    return found ? [{ ...found, id }] : [];
  });
  const subDomains = new Map([...model.domains.keys()].map((name) => [name, new Set()]));
  for (const { domain, subDomain } of model.nodes.values()) if (subDomain) subDomains.get(domain)?.add(subDomain);
  const places = [
    ...nodes,
    ...[...switches, ...among("switch", [...model.others.keys()].map(real))].sort(byFit),
    ...among("rack", [...model.racks.values()].flatMap(({ id, label, blocks }) => {
      const [name, ...others] = [...new Set([label, id, ...blocks])].filter((one) => !model.domains.has(one));
      return name ? [[id, name, ...others]] : [];
    })),
    ...among("domain", [...subDomains].map(([name, parts]) => [name, name, ...parts])),
  ];
  const others = [
    ...among("problem", [...model.problems].map(([key, one]) => [key, one.kind, one.message, ...one.switches, ...one.cables.map(cableText)])),
    ...among("stage", stagesOf(status).filter(({ kind }) => kind !== "sink").map(({ key, name }) => [key, name])),
    ...among("sink", Object.keys(status.sinks).map((name) => [name, name])),
    ...among("held", status.held.map(({ change }) => [change, change])).filter(({ isExact }) => isExact),
    ...among("revision", status.recent.map((one) => [`${one.revision}`, `Revision ${one.revision}`, one.traceId])).filter(({ isExact }) => isExact),
  ];
  const results = [...places, ...others];
  // The detail of a node or a switch lists its problems, so they do not make its name ambiguous.
  const rivals = places.length ? results.filter(({ kind }) => kind !== "problem") : results;
  const only = rivals.length === 1 && !unknown.length ? rivals[0] : undefined;
  const best = results.find(({ isExact }) => isExact) ?? results[0];
  return (last = { text, model, revision: status.recent[0]?.revision, results, unknown, only, best });
}

export function searchDetail(view, text) {
  const [{ model }, { results, unknown }] = [view, find(view, text)];
  const of = (...kinds) => results.filter(({ kind }) => kinds.includes(kind));
  const row = ({ kind, value, label }, note) =>
    keyed(`${kind} ${value}`, element("li", link(kind, value, element("span.tag", kind), " ", label), note && element("span.muted", ` ${note}`)));
  const nodes = of("node").map(({ value }) => value);
  const [switches, domains] = [of("switch"), of("domain")].map((found) => new Set(found.map(({ id, value }) => id ?? value)));
  const below = ({ id }) => (id === undefined ? "on no node's path" : counted(model.switches.get(id).total, "node"));
  return {
    title: `Search for ${text}`,
    note: counted(results.length, "result"),
    found: nodes.length ? nodes : model.nodesWhere(({ path, domain }) => domains.has(domain) || path.some((id) => switches.has(id))),
    body: [
      nodes.length && part("Nodes", element("div.names", some(`found ${text}`, nodes, 72, nodeLink))),
      unknown.length && part("Not known", element("div.names", some(`unknown ${text}`, unknown, 24, (name) => element("span", name)))),
      part("Switches", rows(`switches ${text}`, of("switch"), 12, (one) => row(one, below(one)))),
      part("Racks", rows(`racks ${text}`, of("rack"), 12, (one) => row(one, counted(model.racks.get(one.value).trays.length, "tray")))),
      part("Domains", rows(`domains ${text}`, of("domain"), 12, (one) => row(one, counted(model.domains.get(one.value).nodes, "node")))),
      part("Problems", problemRows(`problems ${text}`, of("problem").map(({ value }) => model.problems.get(value)), 5, model)),
      part("Others", rows(`others ${text}`, of("stage", "sink", "held", "revision"), 12, (one) => row(one))),
      !results.length && [
        muted("No node, switch, domain or problem matches."),
        element("p", linkTo(href("history", text), "Look in the history for a node that has left")),
      ],
    ],
  };
}
