// Draws the page from the server's replies and the address, and again whenever either changes.

import { address, go, href } from "./address.js";
import { recentChanges } from "./changes.js";
import { detailOf, showDetail } from "./detail.js";
import { byId, fill } from "./dom.js";
import { Picture } from "./fabric.js";
import { Model } from "./model.js";
import * as overview from "./overview.js";
import { lengthen } from "./parts.js";
import { pipelinePanel } from "./pipeline.js";
import { problemsPanel } from "./problems.js";
import { racksPanel, workloadOf } from "./racks.js";
import { find } from "./search.js";
import { Server, urlOf } from "./server.js";
import { headline, staleNotice, verdictPanel } from "./verdict.js";
import { refreshAges, timeZone } from "./words.js";

const NOTHING = new Model({ revision: 0, nodes: {}, domains: {}, problems: [], changes: { moved: [] }, discovery: {} });
const [search, panel] = [byId("search"), byId("detail")];
const picture = new Picture();
const server = new Server(draw);
// `view` is all that the panels are made from. `opener` had the focus before the detail opened.
let view, opener, revealed;

function look() {
  const [{ status }, here] = [server, address()];
  const feed = status.feeds[status.shown] ?? status;
  // Problems and reasons can change with any discovery, also one that makes no new revision.
  const version = [feed.revision, feed.discovery.updated, status.named];
  const isPast = Boolean(here.pictured) && here.pictured !== feed.revision && status.shown === "config";
  const parse = (snapshot) => new Model(snapshot);
  const present = server.reply(urlOf("snapshot", { feed: status.shown }), version, { parse });
  const snapshot = isPast ? server.reply(urlOf("snapshot", { revision: here.pictured }), null, { parse }) : present;
  const seen = { server, status, address: here, version, isPast, snapshot, model: snapshot.data ?? present.data ?? NOTHING };
  const workload = workloadOf(seen);
  return { ...seen, workload, marks: overview.marksOf(seen, workload) };
}

function draw() {
  const { status, failure } = server;
  document.body.classList.toggle("stale", Boolean(failure));
  fill(byId("stale"), staleNotice(server));
  if (status || failure) {
    fill(byId("connection"), failure ? (failure.code === 401 ? "logged out" : "stale") : "live");
    byId("connection").className = `state ${failure ? "failing" : "ok"}`;
    document.title = `${headline(server)[0]} · topocast`;
  }
  if (!status) return;
  view = look();
  const [detail, isLoaded] = [detailOf(view), Boolean(view.snapshot.data)];
  const panels = {
    verdict: verdictPanel(view),
    figures: isLoaded && overview.figures(view),
    key: isLoaded && overview.key(view),
    "picture-note": overview.pictureNote(view),
    problems: isLoaded && problemsPanel(view),
    racks: isLoaded && racksPanel(view),
    unplaced: isLoaded && overview.unplacedPanel(view),
    changes: recentChanges(view),
    pipeline: pipelinePanel(view),
    zone: `All times are in your browser's zone, ${timeZone()}.`,
  };
  for (const [id, content] of Object.entries(panels)) fill(byId(id), content);
  showDetail(detail, view);
  byId("fabric").hidden = !isLoaded;
  if (isLoaded) drawPicture(detail);
  const { kind, value, at } = view.address;
  for (const [box, own] of [[search, "search"], [byId("history-node"), "history"]]) {
    const text = kind === own ? value : "";
    if (box && box.value.trim() !== text.trim()) box.value = text;
  }
  document.title = [detail?.title, at && `as of revision ${at}`, document.title].filter(Boolean).join(" · ");
  server.dropUnused();
}

function drawPicture({ found = [], chosen } = {}) {
  picture.draw(view.model, view.address.pictured);
  picture.mark({ found, ...view.marks, chosen: chosen ? [chosen] : [] });
  // Only a new address scrolls the picture. An update never does.
  if (revealed !== location.hash) picture.reveal(chosen ?? found[0]);
  revealed = location.hash;
}

function navigated() {
  const [wasOpen, focused] = [!panel.hidden, document.activeElement];
  if (!wasOpen) opener = focused;
  draw();
  panel.scrollTop = 0;
  if (focused.matches("input") && focused.isConnected) return;
  if (!panel.hidden) panel.focus({ preventScroll: true });
  else if (wasOpen && opener?.isConnected) opener.focus({ preventScroll: true });
}

function openRest(button) {
  const [list, isRows] = button.previousElementSibling?.matches("ul, table") ? [button.previousElementSibling, true] : [button.parentNode, false];
  const entries = (list.tBodies?.[0] ?? list).children;
  const shown = entries.length - (isRows ? 0 : 1);
  lengthen(button.dataset);
  draw();
  // The keyboard goes on from the first entry that is new.
  const first = entries[shown];
  (first?.matches("a") ? first : first?.querySelector("a"))?.focus({ preventScroll: true });
}

function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  // The clipboard's own interface exists only on pages that came over HTTPS.
  if (document.execCommand("copy")) button.textContent = "Copied";
}

const close = () => go(href("", "", address().at));

addEventListener("hashchange", navigated);
document.addEventListener("input", ({ target }) => {
  const { kind, at } = address();
  if (target !== search) go(href("history", target.value), { replace: true });
  else go(search.value.trim() ? href("search", search.value, at) : href("", "", at), { replace: kind === "search" });
});
search.addEventListener("keydown", (event) => {
  const { best, only, results } = (event.key === "Enter" && view && search.value.trim() && find(view, search.value.trim())) || {};
  if (!best) return;
  // Several whole matches, as of a host list, stay a list.
  if (results.filter(({ isExact }) => isExact).length <= 1) go(href(best.kind, best.value), { replace: Boolean(only) });
  panel.focus({ preventScroll: true });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") close();
  if (event.key === "/" && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("button.more")) openRest(target);
  if (target.matches("button.copy")) copy(target);
  if (target.matches("button.reload")) location.reload();
  // Left to the browser, a link to "#" would scroll to the top, and one to "#problems" to the element of that name.
  const hash = target.closest("a[href^='#']")?.getAttribute("href");
  if (hash && !(event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(hash);
  }
});
setInterval(refreshAges, 1000);
