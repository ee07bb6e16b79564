// How each source, provider and sink is doing, and what a dry run would write.

import { link } from "./address.js";
import { element, keyed } from "./dom.js";
import { coloured, muted, progress, some, state, title } from "./parts.js";
import { urlOf } from "./server.js";
import { holding, sinkError } from "./sinks.js";
import { age, clockAndAge, counted } from "./words.js";

export function stagesOf(status) {
  const { sources, discovery, sinks, feeds, config, passive } = status;
  const isAsked = status.provider && (!passive || discovery.runs > 0);
  const providers = Object.entries(discovery.providers);
  const stages = [
    ...Object.entries(sources).map(([name, health]) => ["source", name, health]),
    ...(isAsked && providers.length > 1 ? providers.map(([name, health]) => ["provider", name, health]) : []),
    isAsked && ["discovery", status.provider, discovery],
    ...Object.entries(sinks).map(([name, health]) => ["sink", name, health]),
    ...Object.entries(feeds).map(([key, feed]) => ["request", feed.provider, feed.discovery, key]),
    (passive || config.error) && ["config", "file", config],
    status.state.error && ["state", "store", status.state],
  ];
  return stages.filter(Boolean).map(([kind, name, health, id = name]) => ({ key: `${kind} ${id}`, kind, name, health }));
}

const hasPlan = (sink) => Boolean(sink.lastSuccess || sink.changes);

export function planLink(name, sink) {
  if (!hasPlan(sink)) return "there is no plan yet";
  if (sink.state === "failing") return link("plan", name, "its last plan is out of date");
  return sink.changes ? link("plan", name, `it would make ${counted(sink.changes, "change")}`) : "it would change nothing";
}

function sinkNotes(name, sink, revision) {
  // After a restart a sink has revision 0 until it has looked at its target, whatever that holds.
  const isBehind = !sink.dryRun && sink.revision > 0 && sink.revision < revision;
  return [
    isBehind && muted(`Its target holds revision ${sink.revision} of ${revision}.`),
    !sink.dryRun && sink.readBack !== "unchecked" && element(sink.readBack === "stale" ? "p.error.degraded" : "p.muted", holding(sink)),
    sink.dryRun && element("p.dry", "Dry run: ", planLink(name, sink), "."),
    [...new Set([...sink.attention, ...sink.warnings])].map((text) =>
      element(sink.attention.includes(text) ? "p.error.degraded" : "p.muted", text)),
  ];
}

function stageRow({ key, kind, name, health }, status) {
  const isFailing = health.state === "failing";
  // A source counts as working from the moment that it is started, so its last success proves nothing.
  const worked = isFailing && kind !== "source" && health.lastSuccess;
  return keyed(key, element(
    "li",
    element("div.stage", element("span.muted", kind), element("b", kind === "sink" ? link("sink", name) : name), state(health.state), health.updated ? age(health.updated) : element("span")),
    health.state === "held" && health.change && kind !== "sink"
      ? element("p", link("held", health.change, `Change ${health.change}`), " waits to be accepted.")
      : health.error && element(`p.error.${health.state}`, kind === "sink" ? sinkError(health, status) : health.error.replaceAll("--server URL", () => status.commandOptions)),
    isFailing && health.since && muted("It has been failing since ", clockAndAge(health.since), ".", worked && [" It last worked ", age(worked), "."]),
    kind === "sink" && sinkNotes(name, health, status.revision),
  ));
}

export const pipelinePanel = ({ status }) => [
  title("Pipeline", status.passive ? "It discovers only on request." : counted(status.discovery.runs, "discovery", "discoveries")),
  element("ul.rows", stagesOf(status).map((stage) => stageRow(stage, status))),
];

export function stageDetail({ status }, key) {
  const stage = stagesOf(status).find((one) => one.key === key);
  return { title: key, body: stage ? element("ul.rows", stageRow(stage, status)) : muted("The pipeline has no such stage now.") };
}

export function planDetail({ server, status }, name) {
  const [title, sink] = [`Plan of sink ${name}`, Object.hasOwn(status.sinks, name) && status.sinks[name]];
  if (!sink?.dryRun) return { title, body: muted("No sink of this name is in a dry run now.") };
  const failure = sink.error && element(`p.notice.${sink.state}`, `The sink is ${sink.state}: ${sink.error}`);
  if (!hasPlan(sink)) return { title, body: [failure, muted("There is no plan yet.")] };
  const reply = server.reply(urlOf("plan", { sink: name }), sink.updated);
  return {
    title,
    note: reply.data && `A dry run writes nothing. It would make ${counted(reply.data.changes.length, "change")}.`,
    isWide: true,
    body: [failure, progress(reply), reply.data && some(`plan ${name}`, reply.data.changes, 200, coloured)],
  };
}
