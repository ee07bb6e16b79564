// The picture: a box for each switch, and a square for each node.
// The squares of one leaf and colour are a single path, so the page stays light with 100,000 nodes.

import { go, href } from "./address.js";
import { byId, element, fill, grouped, having, keyed, shape } from "./dom.js";
import { counted, naturally } from "./words.js";

// The distance between squares, and the numbers of nodes that it is tried for. The first that needs no scrolling wins.
const SCALES = [
  { name: "large", pitch: 24, from: 0, upTo: 300 },
  { name: "medium", pitch: 14, from: 100, upTo: 1500 },
  { name: "dense", pitch: 10, from: 1000, upTo: 4000 },
  { name: "dense", pitch: 7, from: 1500, upTo: 8000 },
  { name: "dense", pitch: 5, from: 3000, upTo: 15000 },
  { name: "dense", pitch: 4, from: 6000, upTo: Infinity },
];
const MAX_COLUMNS = 36;
// Marks differ in shape as well as in colour. Each is a line through the given points of a node's square.
const SIGNS = {
  fault: [[[0.5, 0.22], [0.5, 0.54]], [[0.5, 0.78], [0.5, 0.79]]],
  unhealthy: [[[0.28, 0.28], [0.72, 0.72]], [[0.72, 0.28], [0.28, 0.72]]],
  overridden: [[[0.5, 0.22], [0.78, 0.5], [0.5, 0.78], [0.22, 0.5], [0.5, 0.22]]],
};

export class Picture {
  #host = byId("fabric");
  #tip = byId("tip");
  #leaves = new Map();
  #spots = new Map();
  #marks = new Map();
  #model;
  #scale;
  #at;
  // The whole picture is one stop for Tab: the switch with this key.
  #stop;

  constructor() {
    this.#host.addEventListener("pointermove", (event) => this.#point(event));
    this.#host.addEventListener("pointerleave", () => (this.#tip.hidden = true));
    this.#host.addEventListener("keydown", (event) => this.#step(event));
    this.#host.addEventListener("click", (event) => {
      const name = event.detail && this.#nodeAt(event);
      if (!name) return;
      event.preventDefault();
      go(href("node", name));
    });
  }

  // `at` is the revision that its links lead to.
  draw(model, at) {
    if (model === this.#model && at === this.#at) return;
    const size = model.nodes.size;
    const fitting = SCALES.filter(({ from, upTo }) => from <= size && size <= upTo);
    // The scale stays while the cluster is about as large, so that nothing jumps under the reader.
    const isAlike = fitting.includes(this.#scale) && Math.abs(size - this.#model.nodes.size) <= size / 4;
    [this.#model, this.#at] = [model, at];
    for (const scale of isAlike ? [this.#scale] : fitting) {
      this.#scale = scale;
      this.#host.className = scale.name;
      for (const known of [this.#leaves, this.#spots, this.#marks]) known.clear();
      fill(this.#host, size ? this.#inside(model.root, "") : element("p.empty", "Nothing is published yet."));
      if (isAlike || scale === fitting.at(-1) || this.#host.scrollHeight <= this.#host.clientHeight) break;
    }
    for (const box of this.#host.querySelectorAll(".leaf")) this.#leaves.get(box.dataset.key).box = box;
    const stops = this.#stops();
    if (stops.length) (stops.find((stop) => stop.dataset.key === this.#stop) ?? stops[0]).tabIndex = 0;
  }

  // `marks` holds the names of the nodes for each class of mark. Later ones are drawn over earlier ones.
  mark(marks) {
    let isCovered = false;
    for (const [kind, names] of Object.entries(marks)) {
      const [old, key] = [this.#marks.get(kind), names.join("\n")];
      if (old?.key === key && !isCovered) continue;
      isCovered = true;
      for (const path of old?.paths ?? []) path.remove();
      const paths = [];
      for (const [leaf, spots] of grouped(names.map((name) => this.#spots.get(name)).filter(Boolean), (spot) => spot.leaf)) {
        const drawn = [...this.#squares(kind, spots), ...this.#signs(kind, spots)];
        leaf.box.lastChild.append(...drawn);
        paths.push(...drawn);
      }
      this.#marks.set(kind, { key, paths });
    }
    this.#host.classList.toggle("searching", this.#marks.get("found").paths.length > 0);
  }

  reveal(name) {
    const leaf = this.#spots.get(name)?.leaf.box;
    if (!leaf) return;
    const [box, frame] = [leaf.getBoundingClientRect(), this.#host.getBoundingClientRect()];
    if (box.top < frame.top || box.bottom > frame.bottom) this.#host.scrollTop += box.top - frame.top - frame.height / 3;
  }

  #inside(branch, above) {
    const children = [...branch.below.values()].sort((a, b) => naturally(this.#label(a), this.#label(b)));
    return element(
      "div.row",
      children.map((child) => (child.below.size ? this.#switch(child, `${above}/${child.id}`) : this.#leaf(child, `${above}/${child.id}`))),
      branch.hosts.length && this.#leaf(branch, `${above}/`, "on it directly"),
    );
  }

  #label(branch) {
    return (branch.label ??= this.#model.labelOf(branch.id));
  }

  #isFaulty(branch) {
    return !branch.isDomain && this.#model.faultySwitches.has(branch.id);
  }

  #link(branch, key, nodes, made) {
    const name = `${this.#label(branch)}, ${counted(nodes, "node")}${this.#isFaulty(branch) ? ", has a fault" : ""}`;
    const target = branch.id === null ? href("nodes", "switchless") : href(branch.isDomain ? "domain" : "switch", branch.id);
    if (this.#isFaulty(branch)) made.classList.add("faulty");
    return having({ href: target, tabindex: key === this.#stop ? 0 : -1, "aria-label": name, "data-key": key }, made);
  }

  #switch(branch, key) {
    const caption = element("a.caption", element("b", this.#label(branch)), element("span", counted(branch.total, "node")));
    return keyed(key, element("div.switch", this.#link(branch, key, branch.total, caption), this.#inside(branch, key)));
  }

  #leaf(branch, key, label = this.#label(branch)) {
    const [hosts, { pitch, name: scale }] = [branch.hosts.sort(naturally), this.#scale];
    const columns = Math.min(hosts.length, MAX_COLUMNS, Math.max(6, 6 * Math.round(Math.sqrt(hosts.length * 2) / 6)));
    const leaf = { hosts, columns, label };
    const spots = hosts.map((name, index) => {
      const colour = this.#model.colourOf(this.#model.nodes.get(name).domain);
      const spot = { leaf, colour, x: (index % columns) * pitch, y: Math.floor(index / columns) * pitch };
      this.#spots.set(name, spot);
      return spot;
    });
    const grid = shape("svg", { width: columns * pitch, height: Math.ceil(hosts.length / columns) * pitch });
    grid.append(...this.#squares("nodes", spots));
    this.#leaves.set(key, leaf);
    const caption = scale !== "dense" && element("span.caption", element("b", label), element("span", `${hosts.length}`));
    return this.#link(branch, key, hosts.length, element("a.leaf", caption, grid));
  }

  #squares(kind, spots) {
    const gap = Math.ceil(this.#scale.pitch / 8);
    const [inset, r] = [gap >> 1, gap > 1 ? gap : 0];
    const side = this.#scale.pitch - gap - 2 * r;
    const corner = (dx, dy) => (r ? `a${r} ${r} 0 0 1 ${dx} ${dy}` : "");
    const outline = `h${side}${corner(r, r)}v${side}${corner(-r, r)}h${-side}${corner(-r, -r)}v${-side}${corner(r, -r)}z`;
    return [...grouped(spots, (spot) => spot.colour)].map(([colour, alike]) =>
      shape("path", { class: `${kind} ${colour}`, d: alike.map(({ x, y }) => `M${x + inset + r} ${y + inset}${outline}`).join("") }));
  }

  #signs(kind, spots) {
    if (!SIGNS[kind] || this.#scale.name === "dense") return [];
    const gap = Math.ceil(this.#scale.pitch / 8);
    const place = (start, share) => (start + (gap >> 1) + share * (this.#scale.pitch - gap)).toFixed(1);
    const lines = spots.flatMap(({ x, y }) => SIGNS[kind].map((line) => `M${line.map(([u, v]) => `${place(x, u)} ${place(y, v)}`).join("L")}`));
    return [shape("path", { class: `sign of-${kind}`, d: lines.join("") })];
  }

  #nodeAt({ target, clientX, clientY }) {
    const grid = target.closest("svg");
    if (!grid) return undefined;
    const [{ hosts, columns }, box] = [this.#leaves.get(grid.parentNode.dataset.key), grid.getBoundingClientRect()];
    const column = Math.min(columns - 1, Math.floor((clientX - box.left) / this.#scale.pitch));
    return hosts[Math.floor((clientY - box.top) / this.#scale.pitch) * columns + column];
  }

  #point(event) {
    const [name, leaf] = [this.#nodeAt(event), this.#leaves.get(event.target.closest(".leaf")?.dataset.key)];
    this.#tip.hidden = !leaf || event.pointerType === "touch";
    if (this.#tip.hidden) return;
    const facts = [leaf.label, name && this.#model.domainLabel(this.#model.nodes.get(name).domain)].filter(Boolean);
    this.#tip.replaceChildren(element("b", name), element("span", facts.join(" · ")));
    this.#tip.style.left = `${Math.min(event.clientX + 14, innerWidth - this.#tip.offsetWidth - 8)}px`;
    this.#tip.style.top = `${event.clientY + 16}px`;
  }

  #stops() {
    return [...this.#host.querySelectorAll("a")];
  }

  #step(event) {
    const stops = this.#stops();
    const at = stops.indexOf(event.target);
    const steps = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: stops.length - 1 };
    const next = stops[steps[event.key]];
    if (at < 0 || !next || event.altKey || event.metaKey) return;
    event.preventDefault();
    for (const stop of this.#host.querySelectorAll("[tabindex='0']")) stop.tabIndex = -1;
    [next.tabIndex, this.#stop] = [0, next.dataset.key];
    next.focus();
  }
}
