// Everything beside the picture. Each list has a bound, and says how much it leaves out.

import { age, byId, counted, element, fill, folded, grouped, link, more, nodeLinks, title } from "./dom.js";

const MAX_ROWS = 50;
const MAX_NAMES = 72;
const MAX_MOVES = 5;

const state = (name) => element(`span.state.${name}`, name);
const placeOf = (place, model) => [place.path.length && model.labelOf(place.path[0]), place.domain].filter(Boolean).join(", ");

export function showFigures(status, model) {
  const { revision } = model.snapshot;
  const figure = (value, noun) => element("span", element("b", value.toLocaleString("en")), ` ${noun}`);
  fill(byId("figures"), [revision, model.nodes.size, model.unplaced.size, status.shown], () => [
    element("span", "revision ", element("b", `${revision}`)),
    figure(model.nodes.size, "placed"),
    figure(model.unplaced.size, "unplaced"),
    status.shown !== "config" && element("span", `from a request to provider ${status.feeds[status.shown].provider}`),
  ]);
  const kinds = { moved: model.snapshot.changes.moved.length, lost: model.snapshot.discovery.wouldLose.length };
  fill(byId("key"), [kinds, model.domains.size], () => [
    element("span", model.domains.size ? "A square is a node, coloured by NVLink domain" : "A square is a node"),
    kinds.moved && element("span", element("i.swatch.moved"), "last moved"),
    kinds.lost && element("span", element("i.swatch.lost"), "would be lost"),
  ]);
}

export function showAlerts(status, serverUrl) {
  const failing = Object.entries(status.sinks).filter(([, sink]) => sink.state === "failing").map(([name]) => name);
  const { state: discovery, error } = status.discovery;
  fill(byId("alerts"), [status.held, failing, discovery, error, status.revision > 0], () => [
    status.held.map((held) =>
      element(
        "div.alert.held",
        element("p", element("b", `A change is held: ${counted(held.count, "node")} would lose their place.`),
          " The last good topology stays published until the change goes away or is accepted."),
        nodeLinks(held.lost, MAX_NAMES, held.count),
        held.count > held.lost.length && held.feed === status.shown &&
          element("p", "For the whole list, run ", element("code", `topocast show --server ${serverUrl}`)),
        element("p", "If it is real, run ", element("code", `topocast accept ${held.change} --server ${serverUrl}`)),
      ),
    ),
    discovery === "failing" && element("p.alert.failing", element("b", "Discovery is failing. "),
      status.revision ? "The last good topology stays published." : "Nothing is published yet."),
    failing.length && element("p.alert.failing",
      element("b", `${counted(failing.length, "sink is", "sinks are")} failing: `), failing.join(", ")),
  ]);
}

function stage(kind, name, health, ...notes) {
  const since = health.state === "failing" && health.lastSuccess;
  const row = element(
    "li",
    element("div.stage", element("span.muted", kind), element("b", name), state(health.state), age(health.updated)),
    health.error && element(`p.error.${health.state}`, health.error),
    since && element("p.muted", "Last worked ", age(since)),
    notes,
  );
  row.dataset.stage = `${kind} ${name}`.trim();
  return row;
}

function sinkRow(name, sink, revision) {
  const behind = sink.revision < revision && element("p.muted", `Holds revision ${sink.revision} of ${revision}`);
  const dryRun = sink.dryRun && folded(name, `Dry run: would make ${counted(sink.changes, "change")}`,
    sink.planned.map((change) => element("pre", change)), more(sink.changes, sink.planned.length));
  return stage("sink", name, sink, behind, dryRun, sink.warnings.map((warning) => element("p.error.degraded", warning)));
}

export function showPipeline(status) {
  const { sources, discovery, sinks, feeds, config, revision } = status;
  const passive = !Object.keys(sinks).length;
  fill(byId("pipeline"), [sources, discovery, sinks, feeds, config, status.state, revision], () => [
    title("Pipeline", passive ? "no sinks: it discovers on request" : counted(discovery.runs, "discovery", "discoveries")),
    element(
      "ul.rows",
      Object.entries(sources).map(([name, health]) => stage("source", name, health)),
      (!passive || discovery.runs) && stage("discovery", status.provider, discovery),
      Object.entries(sinks).map(([name, sink]) => sinkRow(name, sink, revision)),
      Object.values(feeds).map((feed) => stage("request", feed.provider, feed.discovery)),
      (passive || config.error) && stage("config", "file", config),
      status.state.error && stage("state", "store", status.state),
    ),
  ]);
}

function changeRow({ revision, published, traceId, changes }, model) {
  const told = Object.entries(changes.counts).filter(([, count]) => count);
  const moves = changes.moved.slice(0, MAX_MOVES);
  return element(
    "li",
    element("div.change", element("b", `Revision ${revision}`),
      element("span", told.map(([verb, count]) => `${count.toLocaleString("en")} ${verb}`).join(", ") || "no node moved"),
      age(published)),
    moves.map((move) =>
      element("p", link("node", move.node), ` ${placeOf(move.from, model)} → ${placeOf(move.to, model)}`)),
    more(changes.counts.moved, moves.length),
    ["added", "removed"].map((verb) => changes.counts[verb] && revision > 1 &&
      element("div.names", element("span.muted", verb), nodeLinks(changes[verb], MAX_MOVES, changes.counts[verb]))),
    traceId && element("p.muted", "trace ", element("code", traceId)),
  );
}

export function showChanges(status, model) {
  fill(byId("changes"), status.recent, () => [
    title("Recent changes"),
    status.recent.length
      ? element("ul.rows", status.recent.map((change) => changeRow(change, model)))
      : element("p.muted", "None since the server started."),
  ]);
}

export function showFindings(model) {
  const { problems, unplaced } = model.snapshot;
  const domains = [...model.domains].sort(([, a], [, b]) => (b.missing > 0) - (a.missing > 0));
  const short = domains.filter(([, size]) => size.missing).length;
  fill(byId("domains"), domains, () => domains.length && [
    title("NVLink domains", counted(domains.length, "domain") + (short ? `, ${short} undersized` : "")),
    element("div.chips", domains.slice(0, MAX_ROWS).map(([name, { nodes, missing }]) =>
      link("search", name, element(`i.swatch.${model.colourOf(name)}`), name,
        element(missing ? "span.short" : "span.muted", missing ? `${nodes} of ${nodes + missing}` : `${nodes}`))),
      more(domains.length, MAX_ROWS)),
  ]);
  const reasons = grouped(model.unplaced.keys(), (name) => model.unplaced.get(name));
  fill(byId("unplaced"), unplaced, () => reasons.size && [
    title("Unplaced", counted(model.unplaced.size, "node")),
    element("ul.rows", [...reasons].slice(0, MAX_ROWS).map(([reason, names]) =>
      element("li", nodeLinks(names, MAX_NAMES), element("p.muted", reason)))),
    more(reasons.size, MAX_ROWS),
  ]);
  fill(byId("problems"), problems, () => problems.length && [
    title("Problems", `${problems.length}`),
    element("ul.rows", problems.slice(0, MAX_ROWS).map((problem) =>
      element("li", element("p", element("b.short", problem.kind), ` ${problem.message}`), nodeLinks(problem.nodes, 12)))),
    more(problems.length, MAX_ROWS),
  ]);
}

export function showResults(text, names) {
  fill(byId("results"), [text, names.length, names.slice(0, MAX_NAMES)], () => text && names.length !== 1 && [
    title(names.length ? counted(names.length, "node") : "No node matches", text),
    nodeLinks(names, MAX_NAMES),
  ]);
}

export function showNode(name, report, model) {
  const fact = (label, ...values) => values.flat().some(Boolean) && [element("dt", label), element("dd", values)];
  const named = (real) => Object.assign(element("p", model.descriptions.get(real.id) ?? real.id), { title: real.id });
  fill(byId("node"), [name, report], () => name && [
    title(name, report.reason ? "unplaced" : report.instance !== name && report.instance),
    report.error || report.reason ? element("p.error.degraded", report.error ?? report.reason) : "",
    report.tiers && element(
      "dl",
      report.tiers.map((hop, tier) =>
        fact(`tier ${tier}`, link("search", hop.id, hop.name), element("span.muted", ` ${counted(hop.nodes, "node")}`))),
      fact("domain", report.domain && link("search", report.domain), report.subDomain && ` / ${report.subDomain}`),
      fact("cables", report.cables.map(named)),
      fact("problems", report.problems.slice(0, MAX_ROWS).map(({ kind, message }) => folded(message, kind, message))),
      Object.entries(report.sinks).map(([sink, said]) => fact(`sink ${sink}`, said ?? "says nothing of it")),
    ),
  ]);
}
