// The details of a node, a switch and a domain.

import { link } from "./address.js";
import { historyOf } from "./changes.js";
import { element, grouped, keyed } from "./dom.js";
import { lostIn } from "./model.js";
import { facts, muted, nodeLinks, part, progress, rows, some } from "./parts.js";
import { portText, problemRows } from "./problems.js";
import { urlOf } from "./server.js";
import { clockAndAge, counted, naturally } from "./words.js";

export const switchLink = (model, id) => keyed(id, link("switch", id, model.labelOf(id)));
const domainLink = (model, name) => keyed(name, link("domain", name, model.domainLabel(name)));
const rackLink = (model, id) => id && link("rack", id, model.racks.get(id).label);
export const problemsWhere = (key, model, test) => part("Problems", problemRows(`problems ${key}`, [...model.problems.values()].filter(test), 5, model));
const ratioText = (ratio) => ratio && `${ratio} to 1`;

export function nodeDetail(view, name) {
  const { server, status, model, isPast, address } = view;
  const sinks = Object.values(status.sinks).map((sink) => [sink.state, sink.revision, sink.changes]);
  const url = urlOf("node", { name, feed: status.shown, revision: isPast && address.pictured });
  const reply = server.reply(url, isPast || [view.version, sinks]);
  return {
    title: name,
    note: "node",
    chosen: name,
    body: [
      progress(reply),
      reply.data && nodeReport(reply.data, view),
      (reply.data || reply.failure?.code === 404) && part("History", historyOf(view, name, 5)),
    ],
  };
}

function nodeReport(report, { model, marks, workload }) {
  const { name, discovered, discovery } = report;
  const notice = (...words) => element("p.notice.degraded", words);
  const hosts = (list) => list && link("search", list);
  const messages = new Set(report.problems.map(({ message }) => message));
  const found = discovered && [discovered.path.map((id) => model.labelOf(id)).join(" / "), discovered.domain && `domain ${discovered.domain}`];
  return [
    report.reason && notice(`It is unplaced: ${report.reason}`),
    report.unseenSince && notice("It has been unseen since ", clockAndAge(report.unseenSince), ", so this is its last known place."),
    marks.unhealthy.includes(name) && notice(`It is unhealthy: the scheduler has it ${workload.unhealthy.get(name) ?? "down, drained, cordoned or not ready"}.`),
    lostIn(discovery.wouldChange).length && notice("It would be lost by the ", link("held", discovery.change, "held change"), "."),
    ["failing", "degraded"].includes(discovery.state) && notice(`Discovery is ${discovery.state}: ${discovery.error}`),
    problemsWhere(name, model, ({ message }) => messages.has(message)),
    part("Path, closest switch first", report.tiers.length && facts(...report.tiers.map((hop, tier) => [`tier ${tier}`, hopFacts(hop, model)]))),
    facts(
      ["rack", rackLink(model, model.rackOf(name))],
      ["domain", report.domain && link("domain", report.domain)],
      ["sub-domain", report.subDomain],
      ["scheduler", workload.busy.has(name) ? "busy" : workload.withheld.get(name)],
    ),
    part("Cables", report.cables.length ? cableTable(report, model) : report.tiers.length && muted("No cables are on record for it.")),
    part("Details", facts(
      ["same leaf", hosts(report.sameLeaf)],
      ["same domain", hosts(report.sameDomain)],
      ["instance", report.instance],
      ["region", report.region],
      ["found by", Object.entries(report.providers).map(([facet, provider]) => `${provider} (${facet})`).join(", ")],
    )),
    part("Labels", Object.entries(report.labels).map(([key, value]) => element("code", `${key}=${value}`))),
    part(
      "Overridden",
      report.overrides.map((one) => element("p", element("b", one.name), `: ${one.why || "no reason is given"}`)),
      found && muted(`Discovery found: ${found.filter(Boolean).join(", ") || "no place"}`),
    ),
    part("Sinks", Object.keys(report.sinks).length && facts(...Object.entries(report.sinks).map(([sink, said]) => [sink, said ?? "says nothing of it"]))),
  ];
}

function hopFacts({ id, nodes, switches }, model) {
  const real = switches.map((one) => one.description ?? one.id).filter((name) => name !== id && name !== model.labelOf(id)).sort(naturally);
  return [
    switchLink(model, id),
    element("span.muted", ` ${counted(nodes, "node")}`),
    id !== model.labelOf(id) && muted(id),
    real.length && element("div.names.muted", some(`behind ${id}`, real, 1, (name) => element("span", name))),
  ];
}

function cableTable({ cables, tiers }, model) {
  const home = new Set(tiers[0]?.switches.map(({ id }) => id));
  const row = ({ id, description, adapter, hostPort, port, rate, problems }) => {
    const [name, group] = [description ?? id, model.addressOf(id)];
    const remarks = [...problems, home.size && !home.has(id) && "outside its leaf group"].filter(Boolean);
    return element(
      problems.length ? "tr.bad" : "tr",
      element("td", element("b", adapter), hostPort !== null && element("p", portText(hostPort))),
      element("td", group ? link("switch", group, name) : name, element("p", [portText(port), description && id].filter(Boolean).join(" · "))),
      element("td", rate, remarks.map((remark) => element("p", element("span.tag.fault", remark)))),
    );
  };
  const heads = ["Adapter", "Switch", "Rate"].map((head) => element("th", head));
  return element("table", element("thead", element("tr", heads)), element("tbody", cables.map(row)));
}

export function switchDetail({ model }, asked) {
  const member = model.realAt.get(asked) ?? asked;
  if (model.others.has(member)) return otherSwitchDetail(model, member);
  const id = model.switchOf(member);
  if (id === undefined) return { title: `Switch ${asked}`, body: muted("No node of this revision is below such a switch.") };
  const { parent, below } = model.switches.get(id);
  const nodes = model.nodesWhere(({ path }) => path.includes(id));
  const domains = [...new Set(nodes.map((name) => model.nodes.get(name).domain))].filter(Boolean).sort(naturally);
  const children = [...below.keys()].sort((a, b) => naturally(model.labelOf(a), model.labelOf(b)));
  const real = (model.groups.get(id) ?? []).map((member) => [model.descriptions.get(member) ?? member, member]).sort(([a], [b]) => naturally(a, b));
  const faulty = new Set(model.faults.flatMap((problem) => problem.switches));
  const realRow = ([name, one]) =>
    keyed(one, element("li", name, faulty.has(one) && [" ", element("span.tag.fault", "fault")], name !== one && muted(one)));
  const [isAsked, called] = [asked !== id, model.realNames.get(member) ?? asked];
  const role = real.length > 1 ? `is one of ${real.length} real switches that act as this one.` : "is this switch.";
  return {
    title: `Switch ${model.labelOf(id)}`,
    note: counted(nodes.length, "node"),
    found: nodes,
    body: [
      isAsked && (real.length > 1 || called !== model.labelOf(id)) && element("p.notice.pending", element("b", called), called !== member && ` (${member})`, ` ${role}`),
      facts(
        ["ID", id],
        ["tier", `${model.nodes.get(nodes[0]).path.indexOf(id)}`],
        ["above it", parent.id !== null && switchLink(model, parent.id)],
        ["below it", children.length && element("div.names", some(`below ${id}`, children, 24, (child) => switchLink(model, child)))],
        ["domains", domains.length && element("div.names", some(`domains of ${id}`, domains, 12, (name) => domainLink(model, name)))],
        ["oversubscription", ratioText(model.oversubscription.get(id)) ?? (parent.id !== null && "not known")],
      ),
      problemsWhere(`switch ${id}`, model, ({ groups }) => groups.includes(id)),
      part("Real switches", rows(`real ${id}`, real, 16, realRow)),
      part("Nodes", nodeLinks(`nodes of switch ${id}`, nodes)),
    ],
  };
}

function otherSwitchDetail(model, id) {
  const { description, nodes, otherFabric } = model.others.get(id);
  return {
    title: `Switch ${model.labelOf(id)}`,
    note: otherFabric ? "on a second fabric" : "on no node's path",
    found: nodes,
    body: [
      element("p.notice.pending", otherFabric ? "It is not on the compute fabric, so no scheduler is told of it." : "No node is placed below it, so no scheduler is told of it."),
      facts(["ID", id], ["description", description]),
      problemsWhere(`switch ${id}`, model, ({ switches }) => switches.includes(id)),
      part("Nodes that are cabled to it", nodeLinks(`nodes of switch ${id}`, nodes)),
    ],
  };
}

export function domainDetail({ model }, name) {
  const [title, size] = [`Domain ${name}`, model.domains.get(name)];
  if (!size) return { title, body: muted("No node of this revision is in such a domain.") };
  const nodes = model.nodesWhere(({ domain }) => domain === name);
  const members = new Set(nodes);
  const leaves = [...new Set(nodes.map((node) => model.nodes.get(node).path[0]))].filter(Boolean).sort(naturally);
  const parts = [...grouped(nodes, (node) => model.nodes.get(node).subDomain ?? "")].sort(([a], [b]) => naturally(a, b));
  return {
    title,
    note: counted(size.nodes, "node"),
    found: nodes,
    body: [
      size.missing > 0 && element("p.notice.degraded", `It has ${counted(size.missing, "node")} fewer than the usual ${size.nodes + size.missing}.`),
      facts(
        ["rack", rackLink(model, model.rackOf(nodes[0]))],
        ["Slurm blocks", model.blocks.get(name)?.join(", ")],
        ["leaves", leaves.length && element("div.names", some(`leaves of ${name}`, leaves, 24, (id) => switchLink(model, id)))],
      ),
      problemsWhere(`domain ${name}`, model, (problem) => problem.nodes.some((node) => members.has(node))),
      parts.map(([sub, names]) => part(sub ? `Sub-domain ${sub}` : "Nodes", nodeLinks(`nodes of domain ${name} ${sub}`, names))),
    ],
  };
}
