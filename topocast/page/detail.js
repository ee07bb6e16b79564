// The panel that shows whatever the address names. On a phone it covers the page, and elsewhere the side column.

import { href, linkTo } from "./address.js";
import { heldDetail, historyDetail, revisionDetail } from "./changes.js";
import { byId, element, fill, having, keyed } from "./dom.js";
import { nodesDetail } from "./overview.js";
import { muted, progress } from "./parts.js";
import { planDetail, stageDetail } from "./pipeline.js";
import { domainDetail, nodeDetail, switchDetail } from "./places.js";
import { problemDetail, problemsDetail } from "./problems.js";
import { rackDetail } from "./racks.js";
import { find, searchDetail } from "./search.js";
import { sinkDetail } from "./sinks.js";

// Each gives a `title` and a `body`, and may give a `note`, and the nodes to show on the picture as `found` or `chosen`.
const DETAILS = new Map(Object.entries({
  node: nodeDetail,
  switch: switchDetail,
  domain: domainDetail,
  rack: rackDetail,
  nodes: nodesDetail,
  problem: problemDetail,
  problems: problemsDetail,
  revision: revisionDetail,
  history: historyDetail,
  held: heldDetail,
  plan: planDetail,
  sink: sinkDetail,
  stage: stageDetail,
  search: (view, text) => {
    const { only } = find(view, text.trim());
    return only ? DETAILS.get(only.kind)(view, only.value) : searchDetail(view, text.trim());
  },
}));
// These need no snapshot, or fetch their own.
const INDEPENDENT = new Set(["revision", "history", "held", "plan", "sink", "stage"]);

export function detailOf(view) {
  const { kind, value } = view.address;
  if (!DETAILS.has(kind)) return undefined;
  if (!view.snapshot.data && !INDEPENDENT.has(kind)) return { title: value || kind, body: progress(view.snapshot) };
  return DETAILS.get(kind)(view, value);
}

export function showDetail(detail, { address, isPast }) {
  const { kind, value, at } = address;
  document.body.classList.toggle("detailed", Boolean(detail));
  document.body.classList.toggle("wide", Boolean(detail?.isWide));
  fill(byId("detail"), detail && [
    element(
      "div.head",
      element("div", having({ id: "detail-title" }, element("h2", detail.title)), detail.note && muted(detail.note)),
      having({ id: "close", href: href("", "", at) }, element("a", "Close")),
    ),
    keyed(kind, element(
      "div.body",
      isPast && at && element("p.notice.degraded", `This is as of revision ${at}. `, linkTo(href(kind, value, null), "See the present")),
      detail.body,
    )),
  ]);
}
