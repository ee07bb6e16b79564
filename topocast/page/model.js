// A snapshot, indexed for drawing and searching. Maps are used throughout: a node may be called "constructor".

import { grouped, naturally } from "./dom.js";

const COLOURS = 10;
const mapOf = (object) => new Map(Object.entries(object));
const branch = (id) => ({ id, below: new Map(), hosts: [], total: 0 });

export class Model {
  constructor(snapshot) {
    this.snapshot = snapshot;
    this.nodes = mapOf(snapshot.nodes);
    this.unplaced = mapOf(snapshot.unplaced);
    this.domains = new Map(Object.entries(snapshot.domains).sort(([a], [b]) => naturally(a, b)));
    this.switchNames = mapOf(snapshot.switchNames);
    this.groups = mapOf(snapshot.groups);
    // A factory description that many switches share names none of them.
    const uses = new Map();
    for (const text of Object.values(snapshot.descriptions)) uses.set(text, (uses.get(text) ?? 0) + 1);
    this.descriptions = new Map(Object.entries(snapshot.descriptions).filter(([, text]) => uses.get(text) === 1));
    this.colours = new Map([...this.domains.keys()].map((name, index) => [name, `d${index % COLOURS}`]));
    this.root = branch(null);
    const pathless = [];
    for (const [name, { path }] of this.nodes) {
      let at = this.root;
      for (let tier = path.length - 1; tier >= 0; tier--) {
        if (!at.below.has(path[tier])) at.below.set(path[tier], branch(path[tier]));
        at = at.below.get(path[tier]);
        at.total++;
      }
      (path.length ? at.hosts : pathless).push(name);
    }
    // Some providers know domains and no switches. Each domain then has a box of its own.
    if (pathless.length) {
      const domains = [...grouped(pathless, (name) => this.nodes.get(name).domain)];
      const below = new Map(domains.map(([id, hosts]) => [id, { ...branch(id), label: id, hosts }]));
      this.root.below.set(null, { ...branch(""), label: "On no known switch", below, total: pathless.length });
    }
  }

  colourOf(domain) {
    return this.colours.get(domain) ?? (this.domains.size ? "none" : "d0");
  }

  // What people call a switch, or the first of a group.
  labelOf(id) {
    if (this.switchNames.has(id)) return this.switchNames.get(id);
    const members = this.groups.get(id) ?? [id];
    const known = members.map((member) => this.descriptions.get(member)).filter(Boolean).sort(naturally);
    return (known[0] ?? id) + (members.length > 1 ? ` +${members.length - 1}` : "");
  }

  // The nodes with that name, switch or domain, or else those whose name or instance holds the text.
  find(text) {
    const wanted = text.toLowerCase();
    const exact = [];
    const partial = [];
    for (const [name, node] of this.nodes) {
      if (name === text || node.domain === text || node.path.includes(text)) exact.push(name);
      else if (name.toLowerCase().includes(wanted) || node.instance.toLowerCase() === wanted) partial.push(name);
    }
    for (const name of this.unplaced.keys()) {
      if (name.toLowerCase().includes(wanted)) (name === text ? exact : partial).push(name);
    }
    return exact.length ? exact : partial;
  }
}
