"""The status page in a real browser, while the cluster and the server change under it."""

import json
import re
import shlex
import signal
import time

import yaml
from playwright.sync_api import Error, expect

from tests.support.models import file_sink, model, model_config
from tests.support.page import (  # noqa: F401
    TOKEN,
    audit,
    both_sizes,
    browser_fixture,
    entry,
    expect_uncovered,
    follow,
    page_fixture,
    seen_as,
)
from tests.support.program import DATA, TOPOCAST, Server, eventually, save, topocast
from tests.support.slurm import fake_scontrol  # noqa: F401

DOMAIN_ANNOTATION = "accelerator.topology.test/domain"
MARKUP = "<img src=x onerror=alert(1)>"
GRAPH = file_sink("graph", "graph", "graph.json")
SLURM = file_sink("slurm", "slurm", "topology.conf", slurmVersion="26.05")
# A time in another year names it.
CLOCK = r"\d+ \w+( \d{4})?, \d\d:\d\d:\d\d"


def run_as_shown(command):
    program, *arguments = shlex.split(command.inner_text())
    done = topocast(*arguments)
    assert (program, done.returncode) == ("topocast", 0), done.stderr


def test_the_demo_shows_a_move_growing_errors_a_split_rack_and_a_held_write_without_a_reload(page, tmp_path):
    demo = Server(tmp_path, {})
    demo.start([TOPOCAST, "demo", "--port", str(demo.port), "--pause", "0.5"])
    try:
        page.goto(demo.url)
        # Each event passes quickly, and the story goes round, so the page itself notes what it has shown.
        sights = ["leaf: leaf1 → leaf2", "is a rollback", "+3,999", "rack3split in 2", "67 to 72"]
        page.evaluate(
            """sights => {
              window.missed = sights;
              const look = () => (missed = missed.filter((words) => !document.body.textContent.includes(words)));
              new MutationObserver(look).observe(document.body, {subtree: true, childList: true, characterData: true});
            }""",
            sights,
        )
        expect(page.locator("#racks")).to_contain_text(
            "Which trays are busy is not known: this server has no scheduler"
        )

        def has_shown_all():
            assert page.evaluate("missed") == []
            return True

        eventually(has_shown_all, timeout=120)
    finally:
        demo.stop()


@both_sizes
def test_a_hold_comes_first_with_its_losses_its_moves_and_a_command_that_works_with_a_token(page, serve, tmp_path):
    save(tmp_path / "model.yaml", model("a[1-20]", "b[1-20]", "c[1-30]"))
    save(tmp_path / "the token", TOKEN)
    server = serve(model_config(SLURM, http={"tokenFile": "the token"}, guard={"approve": True}))
    page.goto(server.url)
    expect(page.locator("#verdict h2")).to_have_text("All is well")
    expect_uncovered(page.locator("#verdict h2"))
    save(tmp_path / "model.yaml", model("a[2-20]", "a1,b[1-20]"))
    held = entry(page, "A change is held")
    expect(held).to_contain_text(re.compile("removedc1.*moveda1leaf: leaf1 → leaf2\\sdomain: nvl1 → nvl2.*24 more"))
    expect_uncovered(held.locator("code"))
    expect(page).to_have_title("1 thing needs attention · topocast")
    audit(page, "held")
    follow(page, "#verdict", "and 24 more")
    expect(page.locator("#detail .names a")).to_have_text([*(f"c{n}" for n in range(1, 31)), "a1"])
    page.keyboard.press("Escape")
    run_as_shown(held.locator("code"))
    expect(page.locator("#verdict h2")).to_have_text("All is well")
    expect(page.locator("#changes")).to_contain_text(re.compile("removedc1.*was at leaf3 / spine, domain nvl3"))


def test_each_failure_is_in_the_verdict_and_goes_when_its_cause_does(page, serve, tmp_path, scontrol):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    (tmp_path / "state").mkdir()
    scontrol.has_nodes(**{f"n{n}": "IDLE" for n in range(1, 5)})
    slurm = file_sink("slurm", "slurm", "topology.conf", reconfigure=True, minReconfigureInterval="0s")
    config = model_config(slurm, stateFile="state/state.json")
    server = serve(config)
    page.goto(server.url)
    expect(page.locator("#verdict")).to_contain_text("All is well1 sink holds revision 1")
    audit(page, "well")
    scontrol.answer("reconfigure", "slurm_reconfigure error: no luck", code=1)
    save(tmp_path / "model.yaml", model("n[1-2]", "n[3-4]"))
    expect(entry(page, "A sink is failing")).to_contain_text(re.compile("no luck.*topocast plan -c"))
    expect(page.locator('[data-key="sink slurm"]')).to_contain_text("Its target holds revision 1 of 2")

    # After a restart nothing is known of the target, and a source that has never worked must not claim to have.
    server.stop()
    scontrol.answer("show nodes -o", "Unable to contact slurm controller", code=1)
    server.configure(config | {"sources": [{"kind": "slurm"}]})
    save(tmp_path / "model.yaml", "blocks: 7")
    server.start()
    expect(entry(page, "A source is failing")).to_contain_text("Unable to contact")
    expect(entry(page, "Discovery is failing")).to_be_visible()
    expect(page.locator("#pipeline")).not_to_contain_text(re.compile("revision 0|last worked"))
    save(server.config_path, "sinks: 7")
    expect(entry(page, "The config was refused")).to_contain_text("topocast validate -c")
    audit(page, "failing")
    server.configure({"stateFile": "state/state.json"})
    expect(page.locator("#verdict h2")).to_have_text("Nothing is set up yet")
    expect(page.locator("body")).not_to_contain_text("failing")


def test_a_degraded_discovery_and_a_failing_state_store_are_in_the_verdict(page, serve, tmp_path):
    for name in "ab":
        save(tmp_path / f"{name}.yaml", model(f"{name}[1-4]"))
    (tmp_path / "state").mkdir()
    providers = [{"id": name, "name": "test", "params": {"modelFileName": f"{name}.yaml"}} for name in "ab"]
    server = serve({"providers": providers, "sinks": [GRAPH], "stateFile": "state/state.json"})
    server.settled()
    page.goto(server.url)
    save(tmp_path / "b.yaml", "blocks: 7")
    expect(entry(page, "Discovery is degraded")).to_contain_text("b.yaml")
    expect(page.locator('[data-key="provider b"] .state')).to_have_text("failing")
    (tmp_path / "state").rename(tmp_path / "elsewhere")
    save(tmp_path / "state", "a file where the folder was")
    save(tmp_path / "a.yaml", model("a[1-5]"))
    expect(entry(page, "The state or the history is failing").filter(has_text="restart")).to_contain_text(
        "a restart would lose changes"
    )


def pause_in_a_second(page):
    """False if this machine took longer than that to ask."""
    try:
        page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    except Error as error:
        if "past" not in error.message:
            raise
        return False
    return True


def test_a_reader_behind_a_proxy_is_told_who_can_run_a_command_which_then_works(page, serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    save(tmp_path / "read-token", TOKEN)
    server = serve(model_config(GRAPH, http={"readTokenFile": "read-token"}), {"TZ": "JST-9"})
    server.settled()
    assert server.call("/v1/freeze", {"for": "2h"})[0] == 200
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.7"})
    page.goto(server.url)
    frozen = entry(page, "Writing is frozen")
    expect(frozen).to_contain_text(re.compile(r"Only root.*http.operatorUsers \(slurm\).*on the server's host"))
    # The server is nine hours ahead of its readers.
    until = time.strftime("%H:%M:%S", time.gmtime(server.status()["frozen"]["until"]))
    expect(frozen).to_contain_text(until)
    expect(page.locator("body")).not_to_contain_text("JST")
    expect(page.locator("#zone")).to_contain_text("UTC")
    said = topocast("status", "--server", server.url, env={"TZ": "UTC"}).stdout
    assert f"{until} UTC" in said and "JST" not in said
    run_as_shown(frozen.locator("code"))
    expect(page.locator("#verdict h2")).to_have_text("All is well")


def test_a_hung_or_stopped_server_and_a_refused_token_make_the_whole_page_stale(page, serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    save(tmp_path / "token", TOKEN)
    server = serve(model_config(GRAPH, http={"tokenFile": "token"}))
    page.clock.install()
    page.goto(f"{server.url}/#node=n1")
    expect(page.locator("#detail")).to_contain_text("leaf1")
    expect(page.locator("#verdict h2")).to_have_text("All is well")
    # The browser's clock stands still but for these 15 s, so the bound holds however slow this machine is.
    server.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: pause_in_a_second(page))
        page.clock.run_for(14_000)
        expect(page.locator("#stale")).to_contain_text(re.compile(f"stale since {CLOCK}.*no answer"))
        page.clock.resume()
        with seen_as(page, "phone", "light"):
            expect_uncovered(page.locator("#stale"))
        page.keyboard.press("Escape")
        expect(page.locator("#verdict h2")).to_have_text("The present state is not known")
        expect(page).to_have_title("Out of date · topocast")
        audit(page, "stale")
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()
    server.stop()
    expect(page.locator("#stale")).to_contain_text("no answer")
    save(tmp_path / "token", "another")
    server.start()
    expect(page.locator("#stale")).to_contain_text(re.compile("The token is wrong.*in the password field"))
    # With a Basic challenge, a browser with a window would show its login box and never give the page the 401.
    refusal = page.request.get(f"{server.url}/v1/status", headers={"X-Requested-With": "fetch"})
    assert (refusal.status, refusal.headers["www-authenticate"]) == (401, "Bearer")
    expect(page.locator("#stale")).not_to_contain_text("no answer")
    expect(page.locator("#verdict")).to_contain_text("was: all is well")
    audit(page, "login")


def racks(spine_of_leaf2, *hosts):
    document = yaml.safe_load(model(*hosts))
    spines = {"spine1": ["leaf1"], "spine2": ["leaf3"]}
    spines[spine_of_leaf2].append("leaf2")
    below = {"core": [*spines], **spines}
    return yaml.safe_dump(document | {"switches": {name: {"switches": some} for name, some in below.items()}})


@both_sizes
def test_the_history_names_the_level_that_changed_and_leads_to_every_revision(page, serve, tmp_path):
    save(tmp_path / "model.yaml", racks("spine1", "a[1-9]", "b[1-9]", "c[1-9]"))
    server = serve(model_config(SLURM, stateFile="state.json"))
    server.settled()
    for revision, last in enumerate((9, 8), 2):
        save(tmp_path / "model.yaml", racks("spine2", "a[1-9]", "b[1-9]", f"c[1-{last}]"))
        server.settled(revision)
    page.goto(server.url)
    expect(page.locator("#changes li")).to_contain_text(
        [
            re.compile(f"Revision 3.*{CLOCK}removedc9was at leaf3 / spine2 / core, domain nvl3"),
            re.compile("Revision 2.*movedb1.*b6tier 1: spine1 → spine2and 3 more"),
            "27 added",
        ]
    )
    follow(page, "#changes", "and 3 more")
    expect(page.locator("#detail .names a")).to_have_count(9)
    audit(page, "revision")
    follow(page, "#detail", "All history")
    page.get_by_role("searchbox", name="Only the changes of this node").press_sequentially("C9")
    expect(page.locator("#detail .change a")).to_have_text(["Revision 3", "Revision 1"])
    audit(page, "history")
    follow(page, "#detail", "Revision 1")
    command = page.locator("#detail .command code")
    expect(command).to_contain_text("rollback 1")
    follow(page, "#detail", "See the picture as of this revision")
    expect(page.locator("#picture-note")).to_contain_text("as of revision 1")
    expect(page.get_by_role("link", name="spine1, 18 nodes")).to_be_visible()
    page.fill("#search", "b1")
    expect(page.locator("#detail")).to_contain_text(re.compile("as of revision 1.*tier 1spine1"))
    page.goto(f"{server.url}/#at=99")
    expect(page.locator("#picture-note")).to_contain_text("revision 99 is not kept")
    follow(page, "#picture-note", "Back to the present")
    expect(page.get_by_role("link", name="spine1, 9 nodes")).to_be_visible()
    page.goto(f"{server.url}/#revision=1")
    run_as_shown(command)
    page.keyboard.press("Escape")
    request = {"engine": {"name": "slurm", "params": SLURM["params"]}}
    assert server.generate(request)[0] == 409
    said = (
        "Revision 4 is a rollback, which a thaw will undo.*A thaw will publish: .*c9.*refused 1 request.*writes to file"
    )
    expect(entry(page, "Writing is frozen")).to_contain_text(re.compile(f"{said}.*topology.conf.*topocast thaw"))
    assert re.search(said.replace("c9", ""), topocast("status", "--server", server.url).stdout, re.DOTALL)
    audit(page, "frozen")


def test_a_long_history_opens_page_by_page(page, serve, tmp_path):
    save(tmp_path / "model.yaml", model("n0"))
    server = serve(model_config(GRAPH, requestAggregationDelay="1ms"))
    server.settled()
    for _ in range(52):
        assert server.call("/v1/rollback", {"revision": 1})[0] == 200
    page.goto(f"{server.url}/#history")
    page.get_by_role("button", name="Show older revisions").click()
    expect(page.locator("#detail .change a")).to_have_text([f"Revision {n}" for n in range(53, 0, -1)])


def test_a_dry_run_has_no_plan_at_first_and_then_a_whole_and_coloured_one(page, serve, tmp_path):
    save(tmp_path / "topology.conf", "".join(f"SwitchName=old{n} Nodes=r{n}-n[1-2]\n" for n in range(1, 201)))
    save(tmp_path / "model.yaml", "blocks: 7")
    page.goto(serve(model_config(SLURM | {"dryRun": True})).url)
    expect(page.locator('[data-key="sink slurm"]')).to_contain_text("Dry run: there is no plan yet")
    save(tmp_path / "model.yaml", model(*(f"r{n}-n[1-3]" for n in range(1, 201))))
    follow(page, "#verdict", "it would make 1 change")
    expect(page.locator("#detail .removed")).to_contain_text(["Nodes=r200-n[1-2]"])
    expect(page.locator("#detail .added")).to_contain_text(["Nodes=r200-n[1-3]"])
    colours = page.locator("#detail pre span").evaluate_all("all => all.map(e => getComputedStyle(e).color)")
    assert len({*colours}) >= 3
    audit(page, "plan")


def test_a_domain_and_a_switch_with_one_name_are_told_apart(page, serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]", "m[1-2]").replace("nvl2", "leaf1"))
    page.goto(f"{serve(model_config(GRAPH)).url}/#search=LEAF1")
    expect(page.locator("#detail li")).to_have_text(["switch leaf1 4 nodes", "domain leaf1 2 nodes"])
    follow(page, "#detail", "domain leaf1")
    expect(page.locator("#detail .part .names a")).to_have_text(["m1", "m2"])


def test_markup_in_a_name_is_text_on_the_page_and_in_the_svg(page, serve, tmp_path):
    capture = (DATA / "fabrics" / "single-switch" / "ibnetdiscover.txt").read_text()
    save(tmp_path / "capture.txt", re.sub(r'(?m)^(Switch.*# ")[^"]*', rf"\g<1>{MARKUP}", capture))
    nodes = [{"region": "local", "instances": {name: name for name in ("lab1", "constructor", MARKUP)}}]
    provider = {"name": "infiniband-file", "params": {"path": "capture.txt"}}
    server = serve({"provider": provider, "nodes": nodes, "sinks": [GRAPH | {"dryRun": True}]})
    assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
    expect(page.locator(".leaf b")).to_have_text(MARKUP)
    page.locator("#unplaced").get_by_role("link", name=MARKUP).click()
    expect(page.locator("#detail h2")).to_have_text(MARKUP)
    expect(page.locator("#pipeline")).to_contain_text("Dry run: it would make 1 change")
    assert page.locator("main img, #detail img").count() == 0

    page.goto(save(tmp_path / "f.svg", topocast("show", "--server", server.url, "--format", "svg").stdout).as_uri())
    assert MARKUP in [text.strip() for text in page.locator("text").all_text_contents()]
    assert page.locator("img, image, script").count() == 0


def test_with_no_switches_each_domain_has_a_box(page, serve, tmp_path):
    blocks = [{"nodes": f"{name}[1-4]", "annotations": {DOMAIN_ANNOTATION: f"nvl-{name}"}} for name in "ab"]
    save(tmp_path / "model.yaml", json.dumps({"blocks": blocks}))
    page.goto(serve(model_config(GRAPH)).url)
    page.get_by_role("link", name="nvl-b, 4 nodes").press("Enter")
    expect(page.locator("#detail .names a")).to_have_text(["b1", "b2", "b3", "b4"])


def test_below_a_path_prefix_a_passive_server_shows_what_a_request_finds(page, serve):
    server = serve({})
    page.route("**/*", lambda route: route.abort())
    page.route("**/behind/**", lambda route: route.continue_(url=route.request.url.replace("/behind/", "/")))
    page.goto(f"{server.url}/behind/")
    expect(page.locator("#fabric")).to_have_text("Nothing is published yet.")
    expect(page.locator("#verdict")).to_contain_text(re.compile("Nothing is set up yet.*add a provider and a sink"))
    audit(page, "empty")
    assert server.generate({"provider": {"name": "test"}, "engine": {"name": "graph"}})[0] == 200
    expect(page.locator(".leaf b")).to_have_text(["S2", "S3"])
    expect(page.locator("#figures")).to_contain_text("from a request to provider test")
    expect(page.locator("#changes")).to_contain_text("What a request discovers has no history.")


def test_ten_thousand_nodes_by_keyboard_and_an_update_that_disturbs_nothing(page, serve, tmp_path):
    hosts = [f"r{rack}-n[01-20]" for rack in range(1, 501)]
    save(tmp_path / "model.yaml", model(*hosts))
    page.set_viewport_size({"width": 1000, "height": 600})
    page.goto(serve(model_config(GRAPH)).url)
    expect(page.locator(".leaf")).to_have_count(500)
    assert page.locator("*").count() < 5_000
    page.locator('.leaf[href="#switch=leaf7"] svg').click(position={"x": 2, "y": 2})
    expect(page.locator("#detail h2")).to_have_text("r7-n01")
    page.keyboard.press("Escape")
    for keys, title in ((("End", "ArrowLeft", "Enter"), "Switch leaf499"), (("Home", "Enter"), "Switch spine")):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("#detail h2")).to_have_text(title)
        page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("spine")
    page.keyboard.press("Tab")
    expect(page.locator("#detail")).to_be_focused()

    page.locator("#detail").get_by_role("button", name="and 9,928 more").click()
    page.locator("#detail").get_by_role("link", name="r30-n05").focus()
    page.evaluate("getSelection().selectAllChildren(document.activeElement); fabric.scrollTop = 25; scrollTo(0, 40)")
    place = "[scrollY, fabric.scrollTop, detail.scrollTop, document.activeElement.text, `${getSelection()}`]"
    before = page.evaluate(place)
    assert all(before)
    save(tmp_path / "model.yaml", model(*hosts[:-1]))
    expect(page.locator(".leaf")).to_have_count(499)
    assert page.evaluate(place) == before
    expect(page.locator("#racks")).to_contain_text(re.compile("499 racks9,980 healthy.*and 491 more"))
    page.keyboard.press("Escape")
    audit(page, "large")
