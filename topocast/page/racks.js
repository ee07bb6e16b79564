// The racks: each NVLink domain with its trays, also when it has split or is down.

import { href, link, linkTo } from "./address.js";
import { element, grouped, having, keyed } from "./dom.js";
import { facts, muted, nodeLink, part, some, table, title } from "./parts.js";
import { problemsWhere, switchLink } from "./places.js";
import { urlOf } from "./server.js";
import { age, counted, naturally, number } from "./words.js";

const STATES = ["healthy", "busy", "sick", "unseen"];
const SCHEDULERS = { slurm: "Slurm", kubernetes: "Kubernetes" };
const RACKS_SHOWN = 8;
// A cloud's domain may have thousands of nodes. The counts beside a cabinet are always whole.
const TRAYS_DRAWN = 72;
const ASK_SECONDS = 8;

const byNode = (lists) => new Map(Object.entries(lists).flatMap(([why, names]) => names.map((name) => [name, why])));
const parse = ({ at, scheduler, error, busy = [], unhealthy = {}, withheld = {} }) =>
  ({ at, scheduler, error, busy: new Set(busy), unhealthy: byNode(unhealthy), withheld: byNode(withheld) });
let round;

// What the scheduler says of the nodes. Only a page that somebody can see asks again.
export function workloadOf({ server, status, model, isPast }) {
  if (isPast || status.shown !== "config") return parse({ error: "the scheduler is asked only about the present topology of the config" });
  if (!model.racks.size) return parse({});
  if (!document.hidden) round = Math.floor(status.time / ASK_SECONDS);
  const { data, failure } = server.reply(urlOf("workload"), round, { parse });
  return failure ? parse({ error: failure.message }) : data ?? parse({});
}

function workloadNote({ at, scheduler, error }) {
  if (error) return muted(`Which trays are busy is not known${scheduler ? `, as ${SCHEDULERS[scheduler]} cannot be asked` : ""}: ${error}.`);
  return at ? muted(`Busy trays are as ${SCHEDULERS[scheduler]} reported them `, age(at), ".") : muted("Asking the scheduler which trays are busy…");
}

// Gives a tray's state, and every reason for it. A split is the rack's fault, and its trays still run jobs.
function judge({ model, marks, workload }) {
  const [unhealthy, unseen] = [new Set(marks.unhealthy), new Set(marks.unseen)];
  const own = model.faults.filter(({ kind, nodes }) => kind !== "split-domain" || nodes.length === 1);
  const faults = grouped(own.flatMap(({ kind, nodes }) => nodes.map((name) => [name, kind])), ([name]) => name);
  return (name) => {
    const [isDown, isUnseen, isBusy] = [unhealthy.has(name) || workload.unhealthy.has(name), unseen.has(name), workload.busy.has(name)];
    const ailments = [...new Set(faults.get(name)?.map(([, kind]) => kind))];
    if (!ailments.length && !model.nodes.get(name)?.domain) ailments.push("no domain");
    const state = isDown ? "sick" : isUnseen ? "unseen" : ailments.length ? "sick" : isBusy ? "busy" : "healthy";
    const reasons = [isDown && (workload.unhealthy.get(name) ?? "out of service"), isUnseen && "unseen", ...ailments, isBusy && "busy", workload.withheld.get(name)];
    return { name, state, reasons: reasons.filter((reason) => reason && reason !== state) };
  };
}

const mark = (state) => element(`i.tray.${state}`);

function tags({ domains, pieces, trays, size }) {
  const lost = pieces.get(null)?.length;
  return [
    domains.length > 1 && element("span.tag.fault", `split in ${domains.length}`),
    lost && element("span.tag.fault", domains.length ? `${number(lost)} in no domain` : "no domain"),
    trays.length < size && element("span.tag.odd", `${trays.length} of ${size}`),
  ].filter(Boolean);
}

function cabinet({ pieces, trays, size }, judged) {
  const tray = ({ name, state, reasons }) => having({ title: `${name}: ${[state, ...reasons].join(", ")}` }, mark(state));
  const drawn = [...pieces.values()].slice(0, 18).map((names) => names.slice(0, TRAYS_DRAWN).map((name) => tray(judged(name))));
  if (size <= TRAYS_DRAWN) drawn.at(-1).push(...Array.from({ length: size - trays.length }, () => mark("absent")));
  return having({ "aria-hidden": "true" }, element("div.cabinet", drawn.map((marks) => element("div.piece", marks))));
}

function counts(rack, judged) {
  const found = grouped(rack.trays, (name) => judged(name).state);
  return element("ul", STATES.filter((state) => found.has(state)).map((state) => element("li", mark(state), `${number(found.get(state).length)} ${state}`)));
}

const isBroken = ({ domains, pieces }) => domains.length > 1 || pieces.has(null);

function card(rack, judged) {
  const ids = rack.domains.length > 1 ? rack.domains : [rack.id].filter((id) => id !== rack.label);
  const made = linkTo(href("rack", rack.id), cabinet(rack, judged), element(
    "div",
    element("h3", rack.label),
    tags(rack).map((tag) => element("p", tag)),
    counts(rack, judged),
    element("p", rack.trays[0], rack.trays.length > 1 && ` to ${rack.trays.at(-1)}`),
    ids.slice(0, 2).map((id) => muted(id)),
  ));
  made.className = isBroken(rack) ? "rack faulty" : "rack";
  return keyed(rack.id, element("li", made));
}

export function racksPanel(view) {
  const [racks, judged] = [[...view.model.racks.values()], judge(view)];
  if (!racks.length) return false;
  const byState = grouped(racks.flatMap(({ trays }) => trays), (name) => judged(name).state);
  const ailing = new Set(["sick", "unseen"].flatMap((state) => byState.get(state) ?? []).map((name) => view.model.rackOf(name)));
  const urgency = new Map(racks.map((rack) => [rack, isBroken(rack) ? 3 : ailing.has(rack.id) ? 2 : Number(rack.trays.length < rack.size)]));
  const tally = (state) => (state === "busy" && (!view.workload.at || view.workload.error) ? state : `${number(byState.get(state)?.length ?? 0)} ${state}`);
  // Racks keep their places while all of them fit. Otherwise none that is in trouble may be out of sight.
  if (racks.length > RACKS_SHOWN) racks.sort((a, b) => urgency.get(b) - urgency.get(a));
  const troubled = racks.filter((rack) => urgency.get(rack) > 1).length;
  const [cards, more] = some("racks", racks, RACKS_SHOWN, (rack) => card(rack, judged));
  const total = `${counted(racks.length, "rack")}${troubled ? `, ${number(troubled)} in trouble` : ""}`;
  return [
    title("Racks", element("span.legend", element("span", total), STATES.map((state) => element("span", mark(state), tally(state))))),
    element("ul.racks", cards),
    more,
    workloadNote(view.workload),
  ];
}

export function rackDetail(view, id) {
  const [{ model }, judged] = [view, judge(view)];
  const rack = model.racks.get(id) ?? [...model.racks.values()].find(({ domains, blocks }) => domains.includes(id) || blocks.includes(id));
  if (!rack) return { title: `Rack ${id}`, body: muted("No node of this revision is in such a rack.") };
  const members = new Set(rack.trays);
  const leaves = [...new Set(rack.trays.map((name) => model.nodes.get(name)?.path[0]))].filter(Boolean).sort(naturally);
  const row = ({ name, state, reasons }) => [nodeLink(name), [mark(state), state], reasons.join(", ")];
  const piece = ([domain, names]) =>
    part(domain ? `Trays in ${domain}` : "Trays in no domain", table(`trays ${id} ${domain}`, ["Tray", "State", "Notes"], names.map(judged), 72, row));
  return {
    title: rack.title,
    note: counted(rack.trays.length, "tray"),
    found: rack.trays,
    body: [
      tags(rack).length > 0 && element("p.actions", tags(rack)),
      facts(
        ["domains", rack.domains.length && element("div.names", rack.domains.map((domain) => link("domain", domain)))],
        ["Slurm blocks", rack.blocks.join(", ")],
        ["leaves", leaves.length && element("div.names", some(`leaves of rack ${id}`, leaves, 24, (leaf) => switchLink(model, leaf)))],
      ),
      [...rack.pieces].map(piece),
      workloadNote(view.workload),
      problemsWhere(`rack ${id}`, model, (problem) => problem.nodes.some((node) => members.has(node))),
    ],
  };
}
