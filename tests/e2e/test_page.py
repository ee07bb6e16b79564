"""The status page in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from stages.discovery.providers.files.model.format import DOMAIN_ANNOTATION
from tests.rig.browser import chromium
from tests.support.models import file_sink, model, model_config
from tests.support.program import DATA, TOPOCAST, Server, save, topocast

MARKUP = "<img src=x onerror=alert(1)>"
GRAPH = file_sink("graph", "graph", "graph.json")

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, a breach of the policy or a request to another host."""
    mishaps = []
    context = browser.new_context(http_credentials={"username": "anyone", "password": "open-sesame"})
    context.set_default_timeout(90_000)
    opened = context.new_page()
    opened.on("pageerror", lambda error: mishaps.append(error))
    opened.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
    opened.on("console", lambda line: "Content Security Policy" in line.text and mishaps.append(line.text))
    opened.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "file:")) or mishaps.append(sent.url))
    yield opened
    context.close()
    assert mishaps == []


def test_the_demo_shows_its_fabric_a_node_a_rewiring_a_failing_sink_and_a_held_change(page, tmp_path):
    demo = Server(tmp_path, {})
    demo.start([TOPOCAST, "demo", "--port", str(demo.port), "--pause", "2"])
    try:
        page.goto(demo.url)
        page.evaluate("window.neverReloaded = true")
        expect(page.locator(".leaf b")).to_have_text(["leaf1", "leaf2", "leaf3", "leaf4"])
        first = int(page.locator("#figures b").first.inner_text())
        page.keyboard.press("/")
        page.keyboard.type("gpu72")
        expect(page.locator("#node")).to_contain_text(re.compile("leaf4.*spine2.*core.*nvl72-4.*sink tree"))

        change = page.locator("#changes li", has_text=f"Revision {first + 1}")
        expect(change).to_contain_text(re.compile(r"1 moved.*gpu\d+ leaf\d.* → leaf\d.*trace [0-9a-f]{32}"))
        expect(page.locator("path.moved")).to_have_count(1)
        expect(page.locator('[data-stage="sink graph"]')).to_contain_text(re.compile("failing.*cannot write"))
        expect(page.locator(".alert.held")).to_contain_text(re.compile("36 nodes would lose.*gpu37.*topocast accept"))
        assert page.evaluate("window.neverReloaded")
    finally:
        demo.stop()
    expect(page.locator("#connection")).to_contain_text("no answer")


def test_markup_in_a_name_is_text_on_the_page_and_in_the_svg(page, serve, tmp_path):
    capture = (DATA / "fabrics" / "single-switch" / "ibnetdiscover.txt").read_text()
    save(tmp_path / "capture.txt", re.sub(r'(?m)^(Switch.*# ")[^"]*', rf"\g<1>{MARKUP}", capture))
    nodes = [{"region": "local", "instances": {name: name for name in ("lab1", "constructor", MARKUP)}}]
    provider = {"name": "infiniband-file", "params": {"path": "capture.txt"}}
    server = serve({"provider": provider, "nodes": nodes, "sinks": [GRAPH | {"dryRun": True}]})
    assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
    expect(page.locator(".leaf b")).to_have_text(MARKUP)
    page.locator("#unplaced").get_by_role("button", name=MARKUP).click()
    expect(page.locator("#node h2")).to_have_text(MARKUP)
    expect(page.locator("#pipeline")).to_contain_text("Dry run: would make 1 change")
    assert page.locator("main img").count() == 0

    page.goto(save(tmp_path / "f.svg", topocast("show", "--server", server.url, "--format", "svg").stdout).as_uri())
    assert MARKUP in [text.strip() for text in page.locator("text").all_text_contents()]
    assert page.locator("img, image, script").count() == 0


def test_with_no_switches_each_domain_has_a_box(page, serve, tmp_path):
    blocks = [{"nodes": f"{name}[1-4]", "annotations": {DOMAIN_ANNOTATION: f"nvl-{name}"}} for name in "ab"]
    save(tmp_path / "model.yaml", json.dumps({"blocks": blocks}))
    page.goto(serve(model_config(GRAPH)).url)
    page.get_by_role("button", name="nvl-b, 4 nodes").press("Enter")
    expect(page.locator("#results button")).to_have_text(["b1", "b2", "b3", "b4"])


def test_below_a_path_prefix_a_passive_server_shows_what_a_request_finds(page, serve):
    server = serve({})
    page.route("**/*", lambda route: route.abort())
    page.route("**/behind/**", lambda route: route.continue_(url=route.request.url.replace("/behind/", "/")))
    page.goto(f"{server.url}/behind/")
    expect(page.locator("#fabric")).to_have_text("Nothing is published yet.")
    assert server.generate({"provider": {"name": "test"}, "engine": {"name": "graph"}})[0] == 200
    expect(page.locator(".leaf b")).to_have_text(["S2", "S3"])
    expect(page.locator("#figures")).to_contain_text("from a request to provider test")


def test_ten_thousand_nodes_by_keyboard_and_mouse_behind_a_token_and_across_a_restart(page, serve, tmp_path):
    racks = [f"r{rack}-n[01-20]" for rack in range(1, 501)]
    save(tmp_path / "model.yaml", model(*racks))
    save(tmp_path / "token", "open-sesame")
    server = serve(model_config(GRAPH, http={"tokenFile": "token"}))
    page.goto(server.url)
    expect(page.locator(".leaf")).to_have_count(500)
    assert page.locator("*").count() < 5_000

    page.focus("#search")
    for key in ("Tab", "End", "ArrowLeft", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#node h2")).to_have_text("r499-n02")
    page.keyboard.press("Escape")
    page.locator('[data-switch="leaf7"] svg').click(position={"x": 2, "y": 2})
    expect(page.locator("#node h2")).to_have_text("r7-n01")

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)

    server.stop()
    save(tmp_path / "model.yaml", model(*racks[:-1]))
    server.start()
    expect(page.locator(".leaf")).to_have_count(499)
    expect(page.locator("#connection")).to_have_text("live")
