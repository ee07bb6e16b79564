// The counts in the header, the picture's marks and key, and the lists of nodes.

import { href, link, linkTo } from "./address.js";
import { element, grouped, keyed } from "./dom.js";
import { lostIn } from "./model.js";
import { muted, nodeLinks, progress, rows, swatch, title } from "./parts.js";
import { clock, counted, number } from "./words.js";

// The nodes that the picture marks, by the class of the mark.
export function marksOf({ model, status, isPast }, workload) {
  const { changes, discovery } = model.snapshot;
  return {
    overridden: [...model.overridden.keys()],
    unseen: model.unseen,
    unhealthy: isPast || status.shown !== "config" ? [] : [...new Set([...status.unhealthy, ...workload.unhealthy.keys()])].filter((name) => model.nodes.has(name)),
    lost: lostIn(discovery.wouldChange),
    fault: [...model.faultyNodes],
    moved: changes.moved.map((move) => move.node),
  };
}

export function figures({ model, status, isPast, marks }) {
  const figure = (target, count, noun, tone = "plain") =>
    keyed(target, linkTo(target, element(`b.${tone}`, number(count)), ` ${noun}`));
  const nodes = (kind, count, tone) => count > 0 && figure(href("nodes", kind), count, kind, tone);
  return [
    model.snapshot.revision > 0 && link("history", "", isPast ? "as of revision " : "revision ", element("b", `${model.snapshot.revision}`)),
    element("span", element("b", number(model.nodes.size)), " placed"),
    nodes("unplaced", model.unplaced.size),
    model.faults.length > 0 && figure(href("problems"), model.faults.length, model.faults.length === 1 ? "fault" : "faults", "bad"),
    nodes("unseen", marks.unseen.length, "short"),
    nodes("unhealthy", marks.unhealthy.length, "short"),
    nodes("overridden", marks.overridden.length),
    status.shown !== "config" && element("span", `from a request to provider ${status.feeds[status.shown].provider}`),
  ];
}

const MARKS = { fault: "fault", unseen: "unseen", unhealthy: "unhealthy", overridden: "overridden", lost: "would be lost", moved: "last moved" };

export const key = ({ model, marks }) =>
  model.nodes.size > 0 && [
    element("span", model.domains.size ? "A square is a node, coloured by NVLink domain" : "A square is a node"),
    Object.entries(MARKS).map(([kind, words]) =>
      (marks[kind].length || (kind === "fault" && model.faultySwitches.size)) && element("span", swatch(kind), words)),
  ];

export function pictureNote({ model, address, isPast, snapshot }) {
  const present = address.pictured && linkTo(href("", "", null), "Back to the present");
  if (!snapshot.data || snapshot.failure) return [progress(snapshot), present];
  const { revision, published } = model.snapshot;
  return isPast && element("p.notice.degraded", "This is the picture as of ", link("revision", revision, `revision ${revision}`),
    published && [", published ", clock(published)], ". ", present);
}

const byReason = (key, names, reasonOf, first) =>
  rows(key, [...grouped(names, reasonOf)], first, ([reason, alike]) =>
    keyed(reason, element("li", nodeLinks(`${key} ${reason}`, alike, 24), muted(reason))));

export const unplacedPanel = ({ model }) =>
  model.unplaced.size > 0 && [
    title("Unplaced", counted(model.unplaced.size, "node")),
    byReason("unplaced", model.unplaced.keys(), (name) => model.unplaced.get(name), 5),
  ];

export function nodesDetail({ model, marks }, kind) {
  const lists = {
    unplaced: () => [[...model.unplaced.keys()], (name) => model.unplaced.get(name)],
    unseen: () => [marks.unseen, () => "Discovery does not see these nodes, so they keep their last known place."],
    unhealthy: () => [marks.unhealthy, () => "The scheduler has these nodes down, drained, cordoned or not ready."],
    overridden: () => [marks.overridden, (name) => `Set by ${model.overridden.get(name).join(", ")} in the config.`],
    switchless: () => [model.nodesWhere(({ path }) => !path.length), () => "No provider knows a switch for these nodes."],
  };
  const [names, reasonOf] = Object.hasOwn(lists, kind) ? lists[kind]() : [[]];
  return {
    title: `Nodes that are ${kind}`,
    note: counted(names.length, "node"),
    found: names,
    body: byReason(`nodes ${kind}`, names, reasonOf, 50) || muted("There are none."),
  };
}
