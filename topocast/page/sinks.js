// What a sink has written, whether the scheduler holds it, and what a held write would do to jobs.

import { link } from "./address.js";
import { withoutFolders } from "./changes.js";
import { element } from "./dom.js";
import { coloured, command, facts, muted, part, progress, rows, some, state, table } from "./parts.js";
import { urlOf } from "./server.js";
import { clockAndAge, counted, number } from "./words.js";

export function holding({ engine, readBack }) {
  const holder = ["slurm", "slinky"].includes(engine) ? "slurmctld" : "The API server";
  return { same: `${holder} holds what was written.`, stale: `${holder} does not hold what was written.` }[readBack] ?? "What the scheduler holds is not checked.";
}

// The server's own sentences repeat the table of jobs, or give a freeze's end in the server's zone.
export function sinkError(sink, status) {
  if (sink.change) return `Its write for ${sink.heldFor} is held, as it would hurt jobs.`;
  return status.frozen && sink.state === "pending" ? "It waits, as writing is frozen." : sink.error;
}

export const harmTable = (key, harms, first) =>
  table(`harms ${key}`, ["Partition", "Nodes", "Now", "After the write"], harms, first, ({ partition, fewest, most, effect, before, after }) => [
    partition,
    most > fewest ? `${number(fewest)} to ${number(most)}` : number(most),
    [before, most > fewest && element("p", `for ${counted(fewest, "node")}`)],
    [element("b", effect), after !== "refused" && element("p", after)],
  ]);

export function sinkDetail({ server, status }, name) {
  const [title, sink] = [`Sink ${name}`, Object.hasOwn(status.sinks, name) && status.sinks[name]];
  if (!sink) return { title, body: muted("The config has no such sink now.") };
  const reply = server.reply(urlOf("sink", { name }), sink.updated);
  const { targets = [], writes = [], lastWrite = [], lastChanges = 0, held = [], hurts = sink.hurts } = reply.data ?? {};
  const written = sink.revision > 0 && !sink.dryRun && link("revision", sink.revision, `revision ${sink.revision}`);
  return {
    title,
    note: `engine ${sink.engine}`,
    isWide: true,
    body: [
      sink.error && element(`p.notice.${sink.state}`, sinkError(sink, status)),
      facts(
        ["state", state(sink.state)],
        ["target", targets.map((target) => element("p", target))],
        ["written", sink.dryRun ? link("plan", name, "nothing, as it is a dry run") : written && [written, sink.revision < status.revision && `, of ${status.revision}`]],
        ["scheduler", !sink.dryRun && element(sink.readBack === "stale" ? "b.error.degraded" : "span", holding(sink))],
      ),
      progress(reply),
      sink.change && part(
        "The jobs that the held write would hurt",
        harmTable(name, hurts, 20),
        !sink.dryRun && command(`topocast accept ${sink.change} ${status.commandOptions}`, status),
      ),
      sink.change && part("The held write", some(`held ${name}`, held, 20, coloured)),
      part("Notes", [...new Set([...sink.attention, ...sink.warnings])].map((text) => muted(text))),
      writes.length > 0 && part(
        "The last write",
        lastWrite.length ? some(`last ${name}`, lastWrite, 10, coloured) : muted("It was made before this server started, so its text is not kept."),
        lastChanges > lastWrite.length && muted(`These are the first ${number(lastWrite.length)} of ${number(lastChanges)} changes.`),
      ),
      reply.data && !sink.dryRun && part(
        "Past writes",
        rows(`writes ${name}`, writes, 10, ({ at, cause }) => element("li", clockAndAge(at), muted(`for ${withoutFolders(cause)}`))) || muted("It has had nothing to write."),
      ),
    ],
  };
}
