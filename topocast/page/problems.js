// The fabric's faults and notes, with the cables to check.

import { link } from "./address.js";
import { element, having, keyed } from "./dom.js";
import { facts, muted, nodeLink, nodeLinks, part, rows, some, table, title } from "./parts.js";
import { urlOf } from "./server.js";
import { clock, clockAndAge, counted, number } from "./words.js";

export const portText = (port) => (typeof port === "number" ? `port ${port}` : port);
const endText = ({ device, adapter, port, location }) => [device, adapter, portText(port), location && `(${location})`].filter(Boolean).join(" ");
export const cableText = ({ ends, rate }) => ends.map(endText).filter(Boolean).join(" ↔ ") + (rate ? `, ${rate}` : "");

const tag = ({ severity }) => element(`span.tag.${severity}`, severity);
const cableRow = (cable) => element("p", cable.state && [element(`span.tag.${cable.state}`, cable.state), " "], cableText(cable));
const cables = (problem, first) =>
  problem.cables.length > 0 &&
  element("div.cables", some(`cables ${problem.key}`, [...problem.cables, ...problem.planned], first, cableRow));

const growth = ({ key, errors }, first) =>
  table(`errors ${key} ${first}`, ["Counter", "Grew by", "Total"], errors.toReversed(), first, ({ at, counter, device, grew, total }) =>
    [[counter, element("p", `at ${device}, `, clock(at))], element("b", `+${number(grew)}`), number(total)]);

// A fault of NVLink is mended at its rack.
export function racksOf(key, problems, model) {
  const nodes = problems.filter(({ cables }) => !cables.length).flatMap((problem) => problem.nodes);
  const racks = [...new Set(nodes.map((name) => model.rackOf(name)))].filter(Boolean);
  return racks.length > 0 && element("div.names", some(`racks ${key}`, racks, 4, (id) => link("rack", id, model.racks.get(id).title)));
}

const problemRow = (problem, model) =>
  keyed(problem.key, element(
    "li",
    element("div", tag(problem), " ", link("problem", problem.key, element("b", problem.kind))),
    element("p", problem.message),
    cables(problem, 4),
    growth(problem, 3),
    racksOf(problem.key, [problem], model),
    problem.nodes.length && element("div.names", some(`nodes ${problem.key}`, problem.nodes, 8, nodeLink)),
  ));

const tally = ({ faults, problems }) => `${counted(faults.length, "fault")}, ${counted(problems.size - faults.length, "note")}`;

const download = ({ status, isPast }) =>
  !isPast && having({ href: urlOf("problems.csv", { feed: status.shown }), download: "problems.csv" }, element("a", "Download the crew's CSV"));

function planNote({ snapshot: { plan } }) {
  return plan.cables > 0 && element("p.plan", `The cabling plan was checked: ${number(plan.matched)} of ${counted(plan.cables, "planned cable")} found as planned.`);
}

export const problemRows = (key, problems, first, model) => rows(key, problems, first, (problem) => problemRow(problem, model));

export const problemsPanel = (view) =>
  (view.model.problems.size > 0 || planNote(view.model)) && [
    title("Problems", `${tally(view.model)} `, view.model.problems.size > 0 && download(view)),
    planNote(view.model),
    problemRows("problems", [...view.model.problems.values()], 5, view.model),
  ];

export const problemsDetail = (view) => ({
  title: "Problems",
  note: tally(view.model),
  found: [...view.model.faultyNodes],
  body: [
    planNote(view.model),
    view.model.problems.size
      ? [element("p", download(view)), problemRows("all problems", [...view.model.problems.values()], 50, view.model)]
      : muted(view.isPast ? "Problems are not kept for earlier revisions." : "No problem is known."),
  ],
});

// A key names a problem's first cable or node. Once that is mended, the rest is at the same device, or else close by.
function leftOf(key, model) {
  const [kind, ...words] = key.replace(/~\d+$/, "").split(":");
  const subject = words.join(":");
  const isIt = (name) => name === subject || subject.startsWith(`${name}:`);
  const problems = [...model.problems.values()];
  const atIt = problems.filter(({ nodes, switches, cables }) => [...nodes, ...switches, ...cables.flatMap(({ ends }) => ends.map((end) => end.device))].some(isIt));
  const [rack, leaf] = [model.rackOf(words[0]), model.nodes.get(words[0])?.path[0] ?? model.switchOf(model.realAt.get(words[0]))];
  const isClose = ({ nodes, groups }) => groups.includes(leaf) || nodes.some((name) => (rack && model.rackOf(name) === rack) || (leaf && model.nodes.get(name)?.path[0] === leaf));
  return [...new Set([...atIt, ...problems.filter((problem) => problem.kind === kind && isClose(problem))])];
}

export function problemDetail(view, key) {
  const { model } = view;
  const problem = model.problems.get(key);
  const all = element("p.actions", link("problems", "", "All problems"), download(view));
  if (!problem) {
    const left = leftOf(key, model);
    const said = left.length ? "What this link named has been mended or has changed, but this is still open at the same place or beside it:" : "This problem is no longer open.";
    const notice = view.isPast ? muted("Problems are not kept for earlier revisions.") : element(`p.notice.${left.length ? "degraded" : "ok"}`, said);
    return { title: `Problem ${key.split(":")[0]}`, found: left.flatMap(({ nodes }) => nodes), body: [notice, problemRows(`left ${key}`, left, 5, model), all] };
  }
  const switchRow = (id) => {
    const [name, group] = [model.descriptions.get(id) ?? model.labelOf(id), model.addressOf(id)];
    return element("li", group ? link("switch", group, name) : name, name !== id && muted(id));
  };
  return {
    title: `Problem ${problem.kind}`,
    note: problem.cables.length ? endText(problem.cables[0].ends[0]) : problem.nodes[0],
    found: problem.nodes.length ? problem.nodes : model.nodesWhere(({ path }) => problem.groups.includes(path[0])),
    body: [
      element("p", tag(problem), " ", problem.message),
      facts(["first found", problem.since && clockAndAge(problem.since)]),
      part("Cables", cables(problem, 50)),
      part("Growth of its errors", growth(problem, 12)),
      racksOf(key, [problem], model),
      part("Nodes", nodeLinks(`nodes ${key}`, problem.nodes)),
      part("Switches", rows(`switches ${key}`, problem.switches, 12, switchRow)),
      all,
    ],
  };
}
