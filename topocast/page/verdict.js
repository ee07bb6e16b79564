// The first thing on the page: whether anything needs a person, and whether the page itself can be believed.

import { href, linkTo } from "./address.js";
import { briefly } from "./changes.js";
import { element, having, keyed } from "./dom.js";
import { command, muted } from "./parts.js";
import { planLink } from "./pipeline.js";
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
const isFailure = ({ kind }) => /-(failing|failed|refused|fault)$/.test(kind);

function heldChange({ change, changes }, { status, model }) {
  const whole = href("held", change);
  const next = status.frozen ? ". It waits until writing is thawed:" : ". If it is real, accept it:";
  return [briefly(changes, {}, model, whole), element("p", linkTo(whole, "See the whole change"), next)];
}

function entryRow(entry, view) {
  const [heading, more, ...target] = KINDS.get(entry.kind) ?? [entry.kind];
  const held = entry.kind === "held" && view.status.held.find(({ change }) => change === entry.subject);
  return keyed(`${entry.kind} ${entry.subject}`, element(
    `li.${isFailure(entry) ? "failing" : "degraded"}`,
    element("div.title", element("h3", heading), element("p", "since ", clockAndAge(entry.since))),
    element("p", entry.message, more && !entry.message.endsWith(".") && ".", more && [" ", linkTo(href(target[0], target[1], null), more)]),
    held && heldChange(held, view),
    entry.command && command(entry.command, view.status),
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
      ? element("ul.attention", status.attention.map((entry) => entryRow(entry, view)))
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
