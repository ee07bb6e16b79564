// The picture: a box for each switch, and a square for each node.
// The squares of one leaf and colour are a single path, so the page stays light with 100,000 nodes.

import { byId, counted, element, grouped, naturally, shape } from "./dom.js";

// The distance between squares, and the numbers of nodes that it is tried for. The first that needs no scrolling wins.
const SCALES = [
  { name: "large", pitch: 28, from: 0, upTo: 300 },
  { name: "medium", pitch: 14, from: 0, upTo: 1500 },
  { name: "dense", pitch: 10, from: 1000, upTo: 4000 },
  { name: "dense", pitch: 7, from: 1500, upTo: 8000 },
  { name: "dense", pitch: 5, from: 3000, upTo: 15000 },
  { name: "dense", pitch: 4, from: 6000, upTo: Infinity },
];
const MAX_COLUMNS = 36;

export class Picture {
  #host = byId("fabric");
  #tip = byId("tip");
  #leaves = new Map();
  #spots = new Map();
  #marked = new Map();
  #model;
  #pitch;

  constructor({ onNode, onSwitch }) {
    this.#host.addEventListener("pointermove", (event) => this.#point(event));
    this.#host.addEventListener("pointerleave", () => (this.#tip.hidden = true));
    this.#host.addEventListener("click", (event) => {
      const name = this.#nodeAt(event);
      if (name) onNode(name);
      else if (event.target.closest(".leaf")) onSwitch(event.target.closest(".leaf").dataset.switch);
    });
    this.#host.addEventListener("keydown", (event) => this.#step(event));
  }

  draw(model) {
    const focused = this.#host.contains(document.activeElement) && document.activeElement.dataset.switch;
    const scrolled = this.#host.scrollTop;
    for (const scale of SCALES.filter(({ from, upTo }) => from <= model.nodes.size && model.nodes.size <= upTo)) {
      [this.#model, this.#pitch, this.#host.className] = [model, scale.pitch, scale.name];
      for (const known of [this.#leaves, this.#spots, this.#marked]) known.clear();
      this.#host.replaceChildren(this.#inside(model.root));
      if (this.#host.scrollHeight <= this.#host.clientHeight) break;
    }
    this.#host.scrollTop = scrolled;
    if (!model.nodes.size) this.#host.replaceChildren(element("p.empty", "Nothing is published yet."));
    const leaves = [...this.#leaves.keys()];
    const current = leaves.find((leaf) => leaf.dataset.switch === focused);
    if (leaves.length) (current ?? leaves[0]).tabIndex = 0;
    current?.focus();
  }

  // `kind` is a class: moved, lost, found or chosen.
  mark(kind, names) {
    for (const path of this.#marked.get(kind) ?? []) path.remove();
    const spots = names.map((name) => this.#spots.get(name)).filter(Boolean);
    this.#marked.set(kind, this.#paint(kind, spots));
    if (kind === "found") this.#host.classList.toggle("searching", spots.length > 0);
  }

  reveal(name) {
    const leaf = this.#spots.get(name)?.leaf;
    if (!leaf) return;
    const [box, frame] = [leaf.getBoundingClientRect(), this.#host.getBoundingClientRect()];
    if (box.top < frame.top || box.bottom > frame.bottom) this.#host.scrollTop += box.top - frame.top - frame.height / 3;
  }

  #inside(branch) {
    const children = [...branch.below.values()].sort((a, b) => naturally(this.#label(a), this.#label(b)));
    const row = element("div.row");
    for (const child of children) row.append(child.below.size ? this.#switch(child) : this.#leaf(child));
    if (branch.hosts.length) row.append(this.#leaf(branch, "on it directly"));
    return row;
  }

  #label(branch) {
    return (branch.label ??= this.#model.labelOf(branch.id));
  }

  #switch(branch) {
    const label = this.#label(branch);
    const caption = element("div.caption", element("b", label), element("span", counted(branch.total, "node")));
    caption.title = branch.id;
    return element("div.switch", caption, this.#inside(branch));
  }

  #leaf(branch, label = this.#label(branch)) {
    const hosts = branch.hosts.sort(naturally);
    const columns = Math.min(hosts.length, MAX_COLUMNS, Math.max(6, 6 * Math.round(Math.sqrt(hosts.length * 2) / 6)));
    const leaf = element("button.leaf", element("span.caption", element("b", label), element("span", `${hosts.length}`)));
    leaf.append(shape("svg", { width: columns * this.#pitch, height: Math.ceil(hosts.length / columns) * this.#pitch }));
    hosts.forEach((name, index) => {
      const colour = this.#model.colourOf(this.#model.nodes.get(name).domain);
      this.#spots.set(name, { leaf, colour, column: index % columns, row: Math.floor(index / columns) });
    });
    this.#paint("nodes", hosts.map((name) => this.#spots.get(name)));
    leaf.tabIndex = -1;
    leaf.dataset.switch = branch.id;
    leaf.ariaLabel = `${label}, ${counted(hosts.length, "node")}`;
    this.#leaves.set(leaf, { hosts, columns, label });
    return leaf;
  }

  #paint(kind, spots) {
    return [...grouped(spots, (spot) => spot.leaf)].flatMap(([leaf, own]) =>
      [...grouped(own, (spot) => spot.colour)].map(([colour, alike]) => {
        const d = alike.map((spot) => this.#square(spot)).join("");
        return leaf.lastChild.appendChild(shape("path", { class: `${kind} ${colour}`, d }));
      }),
    );
  }

  #square({ column, row }) {
    const gap = Math.ceil(this.#pitch / 7);
    const [x, y, r] = [column * this.#pitch + (gap >> 1), row * this.#pitch + (gap >> 1), gap > 1 ? gap : 0];
    const side = this.#pitch - gap - 2 * r;
    if (!r) return `M${x} ${y}h${side}v${side}h${-side}z`;
    const corner = (dx, dy) => `a${r} ${r} 0 0 1 ${dx} ${dy}`;
    return `M${x + r} ${y}h${side}${corner(r, r)}v${side}${corner(-r, r)}h${-side}${corner(-r, -r)}v${-side}${corner(r, -r)}z`;
  }

  #nodeAt({ target, clientX, clientY }) {
    const grid = target.closest("svg");
    if (!grid) return undefined;
    const [{ hosts, columns }, box] = [this.#leaves.get(grid.parentNode), grid.getBoundingClientRect()];
    const column = Math.min(columns - 1, Math.floor((clientX - box.left) / this.#pitch));
    return hosts[Math.floor((clientY - box.top) / this.#pitch) * columns + column];
  }

  #point(event) {
    const [name, leaf] = [this.#nodeAt(event), this.#leaves.get(event.target.closest(".leaf"))];
    this.#tip.hidden = !leaf;
    if (!leaf) return;
    const facts = [leaf.label, name && this.#model.nodes.get(name).domain].filter(Boolean);
    this.#tip.replaceChildren(element("b", name), element("span", facts.join(" · ")));
    this.#tip.style.left = `${Math.min(event.clientX + 14, innerWidth - this.#tip.offsetWidth - 8)}px`;
    this.#tip.style.top = `${event.clientY + 16}px`;
  }

  // The whole picture is one stop for Tab.
  #step(event) {
    const leaves = [...this.#leaves.keys()];
    const at = leaves.indexOf(event.target);
    const steps = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1 };
    const next = leaves[{ ...steps, Home: 0, End: leaves.length - 1 }[event.key]];
    if (at < 0 || !next) return;
    event.preventDefault();
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  }
}
