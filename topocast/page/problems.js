// The fabric's faults and notes, with the cables to check.

import { link } from "./address.js";
import { element, having, keyed } from "./dom.js";
import { facts, muted, nodeLink, nodeLinks, part, rows, some, title } from "./parts.js";
import { urlOf } from "./server.js";
import { clockAndAge, counted } from "./words.js";

export const portText = (port) => (typeof port === "number" ? `port ${port}` : port);
const endText = ({ device, adapter, port, location }) => [device, adapter, portText(port), location && `(${location})`].filter(Boolean).join(" ");
export const cableText = ({ ends, rate }) => ends.map(endText).filter(Boolean).join(" ↔ ") + (rate ? `, ${rate}` : "");

const tag = ({ severity }) => element(`span.tag.${severity}`, severity);
const cables = (problem, first) =>
  problem.cables.length > 0 &&
  element("div.cables", some(`cables ${problem.key}`, problem.cables, first, (cable) => element("p", cableText(cable))));

export const problemRow = (problem) =>
  keyed(problem.key, element(
    "li",
    element("div", tag(problem), " ", link("problem", problem.key, element("b", problem.kind))),
    element("p", problem.message),
    cables(problem, 3),
    problem.nodes.length && element("div.names", some(`nodes ${problem.key}`, problem.nodes, 8, nodeLink)),
  ));

const tally = ({ faults, problems }) => `${counted(faults.length, "fault")}, ${counted(problems.size - faults.length, "note")}`;

const download = ({ status, isPast }) =>
  !isPast && having({ href: urlOf("problems.csv", { feed: status.shown }), download: "problems.csv" }, element("a", "Download the crew's CSV"));

export const problemsPanel = (view) =>
  view.model.problems.size > 0 && [
    title("Problems", `${tally(view.model)} `, download(view)),
    rows("problems", [...view.model.problems.values()], 5, problemRow),
  ];

export const problemsDetail = (view) => ({
  title: "Problems",
  note: tally(view.model),
  found: [...view.model.faultyNodes],
  body: view.model.problems.size
    ? [element("p", download(view)), rows("all problems", [...view.model.problems.values()], 50, problemRow)]
    : muted(view.isPast ? "Problems are not kept for earlier revisions." : "No problem is known."),
});

export function problemDetail(view, key) {
  const { model } = view;
  const problem = model.problems.get(key);
  const all = element("p.actions", link("problems", "", "All problems"), download(view));
  if (!problem) return { title: `Problem ${key}`, body: [muted("The latest discovery did not find this problem."), all] };
  const switchRow = (id) => {
    const [name, group] = [model.descriptions.get(id) ?? model.labelOf(id), model.switchOf(id)];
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
      part("Nodes", nodeLinks(`nodes ${key}`, problem.nodes)),
      part("Switches", rows(`switches ${key}`, problem.switches, 12, switchRow)),
      all,
    ],
  };
}
