// The first thing on the page: whether anything needs a person, and whether the page itself can be believed.

import { href, link, linkTo } from "./address.js";
import { briefly, summary } from "./changes.js";
import { element, having, keyed } from "./dom.js";
import { command, muted } from "./parts.js";
import { planLink } from "./pipeline.js";
import { racksOf } from "./problems.js";
import { harmTable } from "./sinks.js";
import { clock, clockAndAge, counted } from "./words.js";

// For each kind: its heading, and where all that it concerns is listed.
const KINDS = new Map(Object.entries({
  "cabling-fault": ["The cabling has a fault", "See every fault", "problems"],
  "config-refused": ["The config was refused"],
  "config-unknown-key": ["The config has an unknown key"],
  "discovery-degraded": ["Discovery is degraded"],
  "discovery-failing": ["Discovery is failing"],
  "discovery-slow": ["Discovery is slow"],
  frozen: ["Writing is frozen"],
  held: ["A change is held"],
  "nodes-unplaced": ["GPU nodes have no place", "See every unplaced node", "nodes", "unplaced"],
  "nodes-unseen": ["Nodes are unseen", "See every unseen node", "nodes", "unseen"],
  "request-failed": ["A request failed"],
  "scheduler-config": ["The scheduler's settings defeat the topology"],
  "scheduler-stale": ["The scheduler has an old topology"],
  "sink-behind": ["A sink is behind"],
  "sink-contested": ["A sink has a rival"],
  "sink-failing": ["A sink is failing"],
  "sink-needs-action": ["A sink needs your help"],
  "sink-pending": ["A sink is waiting"],
  "sink-without-target": ["A sink has no target"],
  "source-failing": ["A source is failing"],
  starting: ["The server is starting"],
  "state-failing": ["The state or the history is failing"],
  "status-failing": ["The status ConfigMap is failing"],
}));
// The faults that are not about cables, by their kind.
const FAULTS = new Map(Object.entries({
  "no-nvlink": "Trays have no NVLink domain",
  "nvlink-unhealthy": "NVLink is unhealthy",
  "split-domain": "A rack has split",
  "link-errors": "A link's errors are growing",
}));
const isFailure = ({ kind }) => /-(failing|failed|refused|fault)$/.test(kind);

function heldChange({ change, changes }, { status, model }) {
  const whole = href("held", change);
  const next = status.frozen ? ". It waits until writing is thawed:" : ". If it is real, accept it:";
  return [briefly(changes, {}, model, whole), element("p", linkTo(whole, "See the whole change"), next)];
}

function heldWrite(name, sink) {
  return [
    element("p", `Sink ${name} has a write for ${sink.heldFor}, which would hurt these jobs.`),
    harmTable(`verdict ${name}`, sink.hurts, 3),
    element("p", link("sink", name, "See the write"), ". Undo what has caused it, or accept it:"),
  ];
}

// The server's own sentence has the time in the server's zone.
function freeze({ until, why, waiting, refused, refusedTargets, rollback }, { model }) {
  const isWaiting = Object.values(waiting.counts).some(Boolean);
  return [
    element("p", "Nothing is written until ", until ? clock(until) : "it is thawed", why ? `: ${why}` : "."),
    rollback && element("p", link("revision", rollback, `Revision ${rollback}`), " is a rollback, which a thaw will undo."),
    isWaiting ? [element("p", `A thaw will publish: ${summary(waiting)}.`), briefly(waiting, {}, model)] : muted("No change waits for the thaw."),
    refused > 0 && element("p", `It has refused ${counted(refused, "request")}, which must be sent again after the thaw.`),
    refusedTargets.length > 0 && muted(`Refused: writes to ${refusedTargets.join(", ")}.`),
  ];
}

// The heading of an entry, and what it says.
function told(entry, view) {
  const [{ status }, { kind, subject, message }] = [view, entry];
  const [heading, more, ...target] = KINDS.get(kind) ?? [kind];
  const sink = Object.hasOwn(status.sinks, subject) && status.sinks[subject];
  if (kind === "frozen" && status.frozen) return [heading, freeze(status.frozen, view)];
  if (kind === "held" && sink?.change) return ["A write is held", heldWrite(subject, sink)];
  const held = kind === "held" && status.held.find(({ change }) => change === subject);
  return [
    (kind === "cabling-fault" && FAULTS.get(subject)) || heading,
    element("p", message, more && !message.endsWith(".") && ".", more && [" ", linkTo(href(target[0], target[1], null), more)]),
    kind === "cabling-fault" && racksOf(subject, view.model.faults.filter((one) => one.kind === subject), view.model),
    held && heldChange(held, view),
  ];
}

// All faults lead to one command, which comes after the last.
function entryRow(entry, next, view) {
  const [heading, ...body] = told(entry, view);
  return keyed(`${entry.kind} ${entry.subject}`, element(
    `li.${isFailure(entry) ? "failing" : "degraded"}`,
    element("div.title", element("h3", heading), element("p", "since ", clockAndAge(entry.since))),
    body,
    entry.command && !(entry.kind === "cabling-fault" && next?.kind === entry.kind) && command(entry.command, view.status),
  ));
}

function nextStep({ provider }) {
  const lines = [
    !provider && "provider: {name: infiniband-file, params: {path: ibnetdiscover.txt}}",
    "sinks:",
    "  - {engine: slurm, dryRun: true, params: {topologyConfigPath: /etc/slurm/topology.conf}}",
  ];
  return [
    element("p", `The config has ${provider ? "no sinks" : "no provider and no sinks"}, so the server only answers requests to /v1/generate. `,
      `To keep a scheduler up to date, add ${provider ? "a sink" : "a provider and a sink"} to the config file, as in this example. `,
      "The server reloads the file by itself, and a dry run writes nothing."),
    element("pre", lines.filter(Boolean).join("\n")),
  ];
}

// The verdict in a few words, which the tab's title shows too, and its tone.
export function headline({ status, failure }) {
  if (failure) return [failure.code === 401 ? "Login needed" : "Out of date", "pending"];
  const { attention, passive, feeds, revision } = status;
  if (attention.length) return [`${counted(attention.length, "thing needs", "things need")} attention`, attention.some(isFailure) ? "failing" : "degraded"];
  return !passive || Object.keys(feeds).length || revision ? ["All is well", "ok"] : ["Nothing is set up yet", "pending"];
}

export function verdictPanel(view) {
  const { status, server } = view;
  const [words, tone] = headline({ status });
  const sinks = Object.entries(status.sinks);
  const writing = Object.values(status.sinks).filter((sink) => !sink.dryRun);
  // One line either way, so that the page below it does not jump with each revision.
  const progress = writing.every((sink) => sink.revision === status.revision)
    ? `${counted(writing.length, "sink holds", "sinks hold")} revision ${status.revision}, the newest.`
    : `Revision ${status.revision} is being written.`;
  return element(
    `div.verdict.${server.failure ? "pending" : tone}`,
    element("h2", having({ role: "status" }, element("span", server.failure ? "The present state is not known" : words))),
    server.failure && muted("The last verdict, at ", clock(status.time), `, was: ${words.toLowerCase()}.`),
    status.attention.length
      ? element("ul.attention", status.attention.map((entry, at, all) => entryRow(entry, all[at + 1], view)))
      : writing.length > 0 && !server.failure && muted(progress),
    sinks.filter(([, sink]) => sink.dryRun).map(([name, sink]) => muted(`Sink ${name} is a dry run and writes nothing: `, planLink(name, sink), ".")),
    status.passive && nextStep(status),
  );
}

export function staleNotice({ status, failure }) {
  if (!failure) return false;
  const since = status && ["This page is stale since ", clockAndAge(status.time), ". "];
  if (failure.code === 401) {
    const again = element("button.reload", "Log in again");
    const cause = failure.isTokenSent ? "The token is wrong, or has been replaced. " : "The server wants its token. ";
    return element("p", element("b", since), cause, again, " with any user name, and the token in the password field.");
  }
  const cause = failure.code ? `The server says: ${failure.message}.` : "There is no answer from the server.";
  return element("p", element("b", since), `${cause} The page keeps trying.`);
}
