// Follows the server's events, and joins the search box to the picture and the panels.

import { byId, refreshAges, setClock } from "./dom.js";
import { Picture } from "./fabric.js";
import { Model } from "./model.js";
import * as panels from "./panels.js";

const RETRY_MS = 2000;
const REST_MS = 250;
// In case a proxy holds events back, or the stream has died unnoticed.
const POLL_MS = 15000;
const TIMEOUT_MS = 60000;

// Relative to the page, so that it works below a proxy's prefix. `origin` leaves out any password in the address.
const base = new URL(".", location.origin + location.pathname);
const search = byId("search");
const picture = new Picture({ onNode: choose, onSwitch: (id) => searchFor(id, { moveFocus: true }) });

let model, feed, drawn, chosen, events;
let found = [];
let [stale, refreshing, trouble] = [false, false, ""];

async function get(route, query = {}) {
  const url = new URL(`v1/${route}?${new URLSearchParams(query)}`, base);
  const reply = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error((await reply.text()).trim().slice(0, 300));
  return reply.json();
}

// One at a time: whatever happens meanwhile is served by one further round.
async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale) {
    stale = false;
    trouble = await load().then(() => "", (error) => error.message);
    showConnection();
    await new Promise((resolve) => setTimeout(resolve, REST_MS));
  }
  refreshing = false;
}

async function load() {
  const status = await get("status");
  setClock(status.time);
  // Problems and reasons can change with any discovery, also one that makes no new revision.
  const shown = status.feeds[status.shown] ?? status;
  const version = JSON.stringify([status.shown, shown.revision, shown.discovery.updated]);
  if (version !== drawn) {
    model = new Model(await get("snapshot", { feed: status.shown }));
    [feed, drawn] = [status.shown, version];
    picture.draw(model);
    picture.mark("moved", model.snapshot.changes.moved.map((move) => move.node));
    picture.mark("lost", model.snapshot.discovery.wouldLose);
    panels.showFindings(model);
    find(chosen);
  }
  panels.showFigures(status, model);
  panels.showAlerts(status, base.href.replace(/\/$/, ""));
  panels.showPipeline(status);
  panels.showChanges(status, model);
}

function showConnection() {
  const live = !trouble && events?.readyState === EventSource.OPEN;
  const note = trouble ? "no answer: this may be out of date" : "reconnecting";
  Object.assign(byId("connection"), { textContent: live ? "live" : note, title: trouble });
  byId("connection").className = `state ${live ? "ok" : trouble ? "failing" : "pending"}`;
}

// A hidden tab gives its stream up: a browser allows only six connections to one server.
function listen() {
  events?.close();
  if (document.hidden) return;
  const source = (events = new EventSource(new URL("v1/events?status", base)));
  source.addEventListener("status", refresh);
  source.addEventListener("error", () => {
    source.close();
    refresh();
    setTimeout(() => source === events && listen(), RETRY_MS);
  });
}

function find(keep) {
  if (!model) return;
  const text = search.value.trim();
  found = text ? model.find(text) : [];
  picture.mark("found", found);
  panels.showResults(text, found);
  choose(keep ?? (found.length === 1 ? found[0] : undefined));
  if (!keep) picture.reveal(found[0]);
}

async function choose(name) {
  const fresh = name !== chosen;
  chosen = name;
  picture.mark("chosen", name ? [name] : []);
  if (fresh) picture.reveal(name);
  const report = name && (await get("node", { name, feed }).catch((error) => ({ error: error.message })));
  if (name !== chosen) return;
  panels.showNode(name, report, model);
  if (name && fresh && document.activeElement !== search) byId("node").scrollIntoView({ block: "nearest" });
}

function searchFor(text, { moveFocus }) {
  search.value = text;
  find();
  if (moveFocus) byId("results").querySelector("button")?.focus();
}

search.addEventListener("input", () => find());
search.addEventListener("keydown", (event) => event.key === "Enter" && choose(found[0]));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") searchFor("", { moveFocus: false });
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
document.addEventListener("click", (event) => {
  const { action, value } = event.target.closest("[data-action]")?.dataset ?? {};
  if (action === "node") choose(value);
  if (action === "search") searchFor(value, { moveFocus: true });
});
document.addEventListener("visibilitychange", listen);
setInterval(refreshAges, 1000);
setInterval(() => document.hidden || refresh(), POLL_MS);
listen();
refresh();
