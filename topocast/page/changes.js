// Revisions and held changes: which nodes came, went and moved.

import { href, link, linkTo } from "./address.js";
import { element, grouped, having, keyed } from "./dom.js";
import { matchingNodes } from "./matching.js";
import { command, facts, lengthOf, moreButton, muted, nodeLink, part, progress, rows, some, title } from "./parts.js";
import { urlOf } from "./server.js";
import { age, clock, clockAndAge, naturally, number } from "./words.js";

const RECENT = 5;
const NAMED = 6;
const HISTORY_PAGE = 50;

const domainOf = (place, model) => [place.domain && model.domainLabel(place.domain), place.subDomain].filter(Boolean).join(" / ");

function placeText(place, model) {
  const path = place.path.map((id) => model.labelOf(id)).join(" / ");
  return [path, place.domain && `domain ${domainOf(place, model)}`].filter(Boolean).join(", ") || "no place";
}

// Only the levels that differ.
function moveText({ from, to }, model) {
  const [old, fresh] = [[...from.path], [...to.path]];
  let tier = 0;
  for (; old.length && old[0] === fresh[0]; tier++) [old, fresh].forEach((path) => path.shift());
  while (old.length && old.at(-1) === fresh.at(-1)) [old, fresh].forEach((path) => path.pop());
  const told = (name) => [old, fresh].map((path) => path.map(name).join(" / ") || "none");
  const labels = told((id) => model.labelOf(id));
  // A switch that was replaced has a new ID, and may well have the old name.
  const switches = labels[0] === labels[1] ? told((id) => id) : labels;
  const blocks = [from, to].map(({ domain, subDomain }) => (domain ? !subDomain && model.blocks.get(domain)?.[0] : "none"));
  const domains = blocks.every(Boolean) && blocks[0] !== blocks[1] ? blocks : [from, to].map((place) => domainOf(place, model) || "none");
  return [
    old.length + fresh.length && `${tier ? `tier ${tier}` : "leaf"}: ${switches.join(" → ")}`,
    domains[0] !== domains[1] && `domain: ${domains.join(" → ")}`,
  ].filter(Boolean).join("\n");
}

// Nodes that fared alike share a line.
function lines({ added, removed, moved }, places, model, node) {
  const at = (name, words) => (Object.hasOwn(places, name) ? `${words} ${placeText(places[name], model)}` : "");
  const entries = [
    ...removed.map((name) => ({ name, verb: "removed", text: at(name, "was at") })),
    ...moved.map((move) => ({ name: move.node, verb: "moved", text: moveText(move, model) })),
    ...added.map((name) => ({ name, verb: "added", text: at(name, "at") })),
  ].filter(({ name }) => !node || name === node);
  return [...grouped(entries, ({ verb, text }) => `${verb} ${text}`)].map(([key, alike]) =>
    ({ key, ...alike[0], names: alike.map(({ name }) => name).sort(naturally) }));
}

const line = (tag, { key, verb, text }, names) =>
  keyed(key, element(`${tag}.line`, element(`span.verb.${verb}`, verb), element("div", element("div.names", names), text && muted(text))));

// A few of the nodes. `whole` is the address of them all, if they have one.
export function briefly(changes, places, model, whole, node) {
  // Where new nodes went would crowd out the rest, unless one node is asked about.
  const told = node ? places : Object.fromEntries(Object.entries(places).filter(([name]) => changes.removed.includes(name)));
  const shown = lines(changes, told, model, node).slice(0, 3).map((one) => ({ ...one, names: one.names.slice(0, NAMED) }));
  const rest = changes.counts.added + changes.counts.removed + changes.counts.moved - shown.flatMap((one) => one.names).length;
  return [
    shown.map((one) => line("div", one, one.names.map(nodeLink))),
    rest > 0 && element("p.rest", whole ? linkTo(whole, `and ${number(rest)} more`) : `and ${number(rest)} more`),
  ];
}

const wholly = (key, changes, places, model) =>
  rows(key, lines(changes, places, model), 50, (one) => line("li", one, some(`${key} ${one.key}`, one.names, 36, nodeLink)));

const namesIn = ({ added, removed, moved }) => [...added, ...removed, ...moved.map((move) => move.node)];
export const withoutFolders = (text) => text.replace(/(^|\s)\/\S*\//g, "$1");
export const summary = ({ counts }) =>
  Object.entries(counts).filter(([, count]) => count).map(([verb, count]) => `${number(count)} ${verb}`).join(", ") || "no node moved";

function revisionRow({ revision, published, cause, changes, places = {} }, model, node) {
  const target = href("revision", revision);
  return keyed(revision, element(
    "li",
    element("div.change", linkTo(target, element("b", `Revision ${revision}`)), element("span", summary(changes)), clock(published)),
    briefly(changes, places, model, target, node),
    muted(age(published), cause && ` · ${withoutFolders(cause)}`),
  ));
}

// Only the config's feed keeps a history. That of a request has the revisions in the status.
function revisions({ server, status }, query, key) {
  if (status.shown !== "config") {
    const wanted = ({ revision, changes }) => (!query.before || revision < query.before) && (!query.node || namesIn(changes).includes(query.node));
    return { data: status.recent.filter(wanted).slice(0, query.limit) };
  }
  const version = [status.revision, status.recent[0]?.published];
  return server.reply(urlOf("history", query), version, { key, parse: (reply) => reply.revisions });
}

export function recentChanges(view) {
  // The status tells of a revision first. The history is asked only to say where removed nodes were.
  const told = view.status.recent.slice(0, RECENT);
  const limit = told.findLastIndex(({ changes }) => changes.counts.removed) + 1;
  const kept = (limit && revisions(view, { limit, listed: 20 }, "recent").data) || [];
  const recent = told.map((one) => kept.find(({ revision }) => revision === one.revision) ?? one);
  return [
    title("Recent changes", link("history", "", "All history")),
    recent.length ? element("ul.rows", recent.map((one) => revisionRow(one, view.model))) : muted(view.status.shown === "config" ? "No revision has been published yet." : "What a request discovers has no history."),
  ];
}

export function historyOf(view, node, first = HISTORY_PAGE) {
  const key = `history ${node}`;
  const length = lengthOf(key, first);
  // A list that is cut short may lack the very node that is asked about.
  const reply = revisions(view, { node, limit: length + 1, listed: node ? 0 : 20 }, key);
  return [
    progress(reply),
    reply.data?.length === 0 && muted(node ? `No revision that is kept changed a node called ${node}.` : "No revision is kept yet."),
    reply.data && element("ul.rows", reply.data.slice(0, length).map((one) => revisionRow(one, view.model, node))),
    reply.data?.length > length && moreButton(key, length + HISTORY_PAGE, "Show older revisions"),
  ];
}

export function historyDetail(view, text) {
  const { exact, partial } = text.trim() ? matchingNodes(view, text.trim()) : { exact: [], partial: [] };
  const candidates = exact.length ? exact : partial;
  const node = candidates.length === 1 ? candidates[0] : text.trim();
  const box = { id: "history-node", type: "search", "aria-label": "Only the changes of this node", autocomplete: "off", autocapitalize: "off" };
  return {
    title: node ? `History of ${node}` : "History",
    body: [
      having({ ...box, placeholder: box["aria-label"] }, element("input")),
      muted("The newest revision comes first."),
      candidates.length > 1
        ? part("Choose a node", element("div.names", some(`choice ${text}`, candidates, 72, (name) => link("history", name))))
        : historyOf(view, node),
    ],
  };
}

export function revisionDetail(view, value) {
  const { status, model, address } = view;
  const reply = address.pictured ? revisions(view, { before: address.pictured + 1, limit: 1 }) : { data: [] };
  const found = reply.data?.find(({ revision }) => revision === address.pictured);
  if (!found) return { title: `Revision ${value}`, body: [progress(reply), reply.data && muted("This revision is not kept."), link("history", "", "All history")] };
  const { revision, published, cause, traceId, places = {} } = found;
  const changes = model.snapshot.revision === revision ? model.snapshot.changes : found.changes;
  const [isKept, newest] = [status.shown === "config", status.recent[0]?.revision];
  return {
    title: `Revision ${revision}`,
    note: summary(changes),
    found: namesIn(changes),
    body: [
      facts(["published", clockAndAge(published)], ["cause", cause], ["trace", traceId && element("code", traceId)]),
      element(
        "p.actions",
        isKept && linkTo(href("", "", revision), "See the picture as of this revision"),
        revision > 1 && link("revision", revision - 1, "Older"),
        revision < newest && link("revision", revision + 1, "Newer"),
        link("history", "", "All history"),
      ),
      part("Changes", wholly(`revision ${revision}`, changes, places, model)),
      isKept && revision < newest && part(
        "To go back to it",
        muted("This publishes the revision again, and then freezes all writing until you thaw it."),
        command(`topocast rollback ${revision} ${status.commandOptions}`, status),
      ),
    ],
  };
}

export function heldDetail({ server, status, model }, id) {
  const held = status.held.find(({ change }) => change === id);
  if (!held) return { title: `Change ${id}`, body: [muted("This change is not held any more."), link("history", "", "All history")] };
  const reply = server.reply(urlOf("snapshot", { feed: held.feed }), id, { key: `held ${id}`, parse: (snapshot) => snapshot.discovery });
  const { wouldChange } = reply.data ?? {};
  return {
    title: `Held change ${id}`,
    found: wouldChange && namesIn(wouldChange),
    body: [
      element("p", `It is held because ${held.cause}.`),
      !status.frozen && command(`topocast accept ${id} ${status.commandOptions}`, status),
      progress(reply),
      wouldChange && part("Accepting it would publish", wholly(`held ${id}`, wouldChange, {}, model)),
    ],
  };
}
