// Finds every name that the page shows, and lists the results by their kind.

import { href, link, linkTo } from "./address.js";
import { element, keyed } from "./dom.js";
import { matchingNodes } from "./matching.js";
import { muted, nodeLink, part, rows, some } from "./parts.js";
import { stagesOf } from "./pipeline.js";
import { cableText, problemRow } from "./problems.js";
import { counted, naturally } from "./words.js";

let last = {};

// Each result has the `kind` and `value` of its address. In each kind, whole names come before parts of names.
export function find(view, text) {
  const { model, status } = view;
  if (last.text === text && last.model === model && last.revision === status.recent[0]?.revision) return last;
  const wanted = text.toLowerCase();
  const among = (kind, candidates) =>
    candidates
      .map(([value, label, ...others]) => ({ kind, value, label, names: [label, ...others].filter(Boolean).map((name) => name.toLowerCase()) }))
      .filter(({ names }) => names.some((name) => name.includes(wanted)))
      .map((result) => ({ ...result, isExact: result.names.includes(wanted) }))
      .sort((a, b) => b.isExact - a.isExact || naturally(a.label, b.label));
  const { exact, partial, unknown } = matchingNodes(view, text);
  const nodes = [...exact, ...partial].map((value, index) => ({ kind: "node", value, isExact: index < exact.length }));
  const realNames = (id) => (model.groups.get(id) ?? []).flatMap((member) => [member, model.descriptions.get(member)]);
  const subDomains = new Map([...model.domains.keys()].map((name) => [name, new Set()]));
  for (const { domain, subDomain } of model.nodes.values()) if (subDomain) subDomains.get(domain)?.add(subDomain);
  const places = [
    ...nodes,
    ...among("switch", [...model.switches.keys()].map((id) => [id, model.labelOf(id), id, ...realNames(id)])),
    ...among("domain", [...subDomains].map(([name, parts]) => [name, name, ...parts])),
  ];
  const others = [
    ...among("problem", [...model.problems].map(([key, one]) => [key, one.kind, one.message, ...one.switches, ...one.cables.map(cableText)])),
    ...among("stage", stagesOf(status).map(({ key, name }) => [key, name])),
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
  const [switches, domains] = [of("switch"), of("domain")].map((found) => new Set(found.map(({ value }) => value)));
  return {
    title: `Search for ${text}`,
    note: counted(results.length, "result"),
    found: nodes.length ? nodes : model.nodesWhere(({ path, domain }) => domains.has(domain) || path.some((id) => switches.has(id))),
    body: [
      nodes.length && part("Nodes", element("div.names", some(`found ${text}`, nodes, 72, nodeLink))),
      unknown.length && part("Not known", element("div.names", some(`unknown ${text}`, unknown, 24, (name) => element("span", name)))),
      part("Switches", rows(`switches ${text}`, of("switch"), 12, (one) => row(one, counted(model.switches.get(one.value).total, "node")))),
      part("Domains", rows(`domains ${text}`, of("domain"), 12, (one) => row(one, counted(model.domains.get(one.value).nodes, "node")))),
      part("Problems", rows(`problems ${text}`, of("problem"), 5, ({ value }) => problemRow(model.problems.get(value)))),
      part("Others", rows(`others ${text}`, of("stage", "held", "revision"), 12, (one) => row(one))),
      !results.length && [
        muted("No node, switch, domain or problem matches."),
        element("p", linkTo(href("history", text), "Look in the history for a node that has left")),
      ],
    ],
  };
}
