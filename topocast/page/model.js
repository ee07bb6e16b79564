// A snapshot, indexed for drawing and searching. Maps are used throughout: a node may be called "constructor".

import { grouped } from "./dom.js";
import { naturally } from "./words.js";

const COLOURS = 10;
const mapOf = (object = {}) => new Map(Object.entries(object));
const branch = (id, parent) => ({ id, parent, below: new Map(), hosts: [], total: 0 });
// A managed switch describes itself as "MF0;leaf01:MQM9700/U1".
const shortened = (description) => /^MF0;([^:]+):/.exec(description)?.[1] ?? description;

// The nodes that lose their path or their domain.
export function lostIn(changes) {
  const isLoss = ({ from, to }) => (from.path.length && !to.path.length) || (from.domain && !to.domain);
  return changes ? [...changes.removed, ...changes.moved.filter(isLoss).map((move) => move.node)] : [];
}

export class Model {
  constructor(snapshot) {
    this.snapshot = snapshot;
    this.nodes = mapOf(snapshot.nodes);
    this.unplaced = mapOf(snapshot.unplaced);
    this.overridden = mapOf(snapshot.overridden);
    this.oversubscription = mapOf(snapshot.oversubscription);
    this.domains = new Map(Object.entries(snapshot.domains).sort(([a], [b]) => naturally(a, b)));
    this.colours = new Map([...this.domains.keys()].map((name, index) => [name, `d${index % COLOURS}`]));
    this.switchNames = mapOf(snapshot.switchNames);
    this.groups = mapOf(snapshot.groups);
    this.groupOf = new Map([...this.groups].flatMap(([group, members]) => members.map((member) => [member, group])));
    this.descriptions = mapOf(snapshot.descriptions);
    this.uses = grouped(this.descriptions.values(), (text) => text);
    this.others = mapOf(snapshot.otherSwitches);
    this.blocks = mapOf(snapshot.blocks);
    this.homes = mapOf(snapshot.homes);
    this.#buildTree();
    this.#buildRacks();
    this.#indexRealSwitches();
    this.#indexProblems();
  }

  #buildTree() {
    [this.root, this.switches, this.unseen] = [branch(null), new Map(), []];
    const pathless = [];
    for (const [name, { path, unseenSince }] of this.nodes) {
      let at = this.root;
      for (let tier = path.length - 1; tier >= 0; tier--) {
        if (!at.below.has(path[tier])) {
          at.below.set(path[tier], branch(path[tier], at));
          this.switches.set(path[tier], at.below.get(path[tier]));
        }
        at = at.below.get(path[tier]);
        at.total++;
      }
      (path.length ? at.hosts : pathless).push(name);
      if (unseenSince) this.unseen.push(name);
    }
    // Some providers know domains and no switches. Each domain then has a box of its own.
    if (pathless.length) {
      const domains = [...grouped(pathless, (name) => this.nodes.get(name).domain)];
      const below = new Map(domains.map(([id, hosts]) => [id, { ...branch(id), isDomain: true, label: id ? this.domainLabel(id) : "No domain", hosts }]));
      this.root.below.set(null, { ...branch(null), label: "On no known switch", below, total: pathless.length });
    }
  }

  // A rack has its trays in `pieces`: one for each domain, and null for the trays that are in none.
  #buildRacks() {
    const racked = [...this.nodes.keys(), ...this.unplaced.keys()].filter((name) => this.rackOf(name));
    const racks = [...grouped(racked, (name) => this.rackOf(name))].map(([id, trays]) => {
      const pieces = grouped(trays.sort(naturally), (name) => this.nodes.get(name)?.domain ?? null);
      const domains = [...pieces.keys()].filter(Boolean);
      const blocks = [...new Set([id, ...domains].flatMap((domain) => this.blocks.get(domain) ?? []))];
      const { nodes = 0, missing = 0 } = this.domains.get(domains[0]) ?? {};
      // A number that topocast gave to a new piece says less than the name that the rack had.
      const label = blocks.find((name) => !/^block\d+$/.test(name)) ?? blocks.toSorted(naturally)[0] ?? id;
      const title = /^rack/i.test(label) ? label : `Rack ${label}`;
      return { id, label, title, trays, pieces, domains, blocks, size: Math.max(nodes + missing, trays.length) };
    });
    this.racks = new Map(racks.sort((a, b) => naturally(a.label, b.label)).map((rack) => [rack.id, rack]));
  }

  // A real switch is known in an address by its own name, or else by its GUID. Its ID may be that of its whole group.
  #indexRealSwitches() {
    const described = [...this.descriptions, ...[...this.others].map(([id, { description }]) => [id, description])];
    this.realNames = new Map(described.filter(([, text]) => text).map(([id, text]) => [id, shortened(text)]));
    const uses = grouped(this.realNames.values(), (name) => name);
    const address = (id, name = this.realNames.get(id)) => (uses.get(name)?.length === 1 && !this.switches.has(name) ? name : id.replace(/^S-/, "0x"));
    this.addresses = new Map([...this.groupOf.keys(), ...this.others.keys()].map((id) => [id, address(id)]));
    this.realAt = new Map([...this.addresses].map(([id, name]) => [name, id]));
  }

  // A problem's key comes from what it is about, so its address stays good while others come and go.
  #indexProblems() {
    this.problems = new Map();
    const repeats = new Map();
    const faultsFirst = this.snapshot.problems.toSorted((a, b) => (a.severity !== "fault") - (b.severity !== "fault"));
    for (const problem of faultsFirst) {
      const end = problem.cables[0]?.ends[0];
      const subject = end ? [end.device, end.adapter, end.port] : [problem.nodes[0] ?? problem.switches[0]];
      const key = [problem.kind, ...subject].filter((word) => word != null && word !== "").join(":");
      repeats.set(key, (repeats.get(key) ?? 0) + 1);
      problem.key = repeats.get(key) > 1 ? `${key}~${repeats.get(key)}` : key;
      problem.groups = [...new Set(problem.switches.map((id) => this.switchOf(id)).filter(Boolean))];
      this.problems.set(problem.key, problem);
    }
    this.faults = faultsFirst.filter((problem) => problem.severity === "fault");
    this.faultyNodes = new Set(this.faults.flatMap((problem) => problem.nodes));
    this.faultySwitches = new Set(this.faults.flatMap((problem) => problem.groups));
  }

  // The switch on the picture that has this ID, or that stands for the real switch with this ID.
  switchOf(id) {
    return [id, this.groupOf.get(id)].find((one) => this.switches.has(one));
  }

  // Where a link to this switch leads, if it has a page.
  addressOf(id) {
    return this.switchOf(id) || this.others.has(id) ? this.addresses.get(id) ?? id : undefined;
  }

  rackOf(node) {
    return this.homes.get(node) ?? this.nodes.get(node)?.domain;
  }

  // A domain's ID is a UUID or the like, so it comes after the name that Slurm's file has for it.
  domainLabel(domain) {
    const blocks = (this.blocks.get(domain) ?? []).filter((name) => name !== domain);
    return blocks.length ? `${blocks[0]}${blocks.length > 1 ? ` +${blocks.length - 1}` : ""} (${domain})` : domain;
  }

  nodesWhere(test) {
    const names = [];
    for (const [name, node] of this.nodes) if (test(node)) names.push(name);
    return names;
  }

  colourOf(domain) {
    return this.colours.get(domain) ?? (this.domains.size ? "none" : "d0");
  }

  // What people call a switch, or the first of a group. A factory description that many switches share names none.
  labelOf(id) {
    if (this.switchNames.has(id)) return this.switchNames.get(id);
    if (this.others.has(id)) return this.addresses.get(id);
    const members = this.groups.get(id) ?? [id];
    const own = members.map((member) => this.descriptions.get(member)).filter((text) => this.uses.get(text)?.length === 1);
    return (own.map(shortened).sort(naturally)[0] ?? id) + (members.length > 1 ? ` +${members.length - 1}` : "");
  }
}
