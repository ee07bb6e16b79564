"""The status page in Chromium: how soon it can be used, and how soon it shows a change."""

import json
import time
from pathlib import Path
from statistics import median

import anyio
import pytest
from playwright.sync_api import Browser, Page

from bench import workloads
from bench.figures import Figure, Skipped, bounded, count
from bench.programs import PATIENCE_SECONDS, serving
from bench.sizes import Size
from tests.rig.browser import chromium

# Gives the time at which the frame that first showed this revision had been painted.
_PAINTED = """revision => new Promise((resolve) => {
  const look = () => {
    const isDrawn = document.querySelector(".leaf") && document.querySelector(".rack");
    const shown = isDrawn && document.querySelector("#figures b")?.textContent;
    if (shown === `${revision}`) setTimeout(() => resolve(Date.now() / 1000));
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
})"""


async def measure(size: Size, folder: Path) -> list[Figure]:
    nodes, path = size.traced_nodes, folder / "model.yaml"
    path.write_text("".join(workloads.model(nodes)))
    config = {
        "requestAggregationDelay": "100ms",
        "provider": {"name": "test", "params": {"modelFileName": str(path)}},
        "sinks": [{"engine": "slurm", "params": {"topologyConfigPath": "topology.conf", "slurmVersion": "26.05"}}],
    }
    async with serving(folder, config) as server:
        await server.settled()
        try:
            return await anyio.to_thread.run_sync(_browse, server.url, path, nodes, size.runs)
        except pytest.skip.Exception as lacking:
            raise Skipped(str(lacking)) from None


def _browse(url: str, model: Path, nodes: int, runs: int) -> list[Figure]:
    with chromium() as browser:
        openings = [_seconds_until_usable(browser, url) for _ in range(runs)]
        page = _new_page(browser)
        page.goto(url)
        page.evaluate(_PAINTED, 1)
        changes = [_seconds_to_follow(page, url, model, revision) for revision in range(2, runs + 2)]
        squares = page.evaluate("[...document.querySelectorAll('path.nodes')].map(p => p.getAttribute('d')).join('')")
    return [
        bounded(f"{nodes:,} nodes, from opening it to a node found", median(openings), "s", 2),
        bounded("from a revision's publication to its picture", median(changes), "s", 1),
        count("nodes missing from the picture", nodes - squares.count("M")),
    ]


def _new_page(browser: Browser) -> Page:
    page = browser.new_page(viewport={"width": 1366, "height": 800})
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    return page


def _seconds_until_usable(browser: Browser, url: str) -> float:
    """With an empty cache, until the racks and the picture are painted and a search has opened a node's path."""
    with _new_page(browser) as page:
        began = time.time()
        page.goto(url)
        page.evaluate(_PAINTED, 1)
        page.fill("#search", "gpu000007")
        page.wait_for_selector("#detail dl")
        return time.time() - began


def _seconds_to_follow(page: Page, url: str, model: Path, revision: int) -> float:
    """The first rack moves to a new domain."""
    draft = model.with_suffix(".new")
    draft.write_text(model.read_text().replace("domain: nvl", "domain: nvl0", 1))
    draft.replace(model)
    painted = page.evaluate(_PAINTED, revision)
    return float(painted - json.loads(page.request.get(f"{url}/v1/status").text())["recent"][0]["published"])
