"""What a caller cannot make the server do: log in to a stranger, spoil Slurm's files, or act for another site."""

import json

import anyio
import pytest
from aiohttp import web

from tests.support.models import file_sink, model, model_config
from tests.support.program import eventually, save
from tests.support.rest import serving_tls


def nodes(*names):
    return [{"region": "local", "instances": {name: name for name in names}}]


def writing(engine, path, **params):
    return {"engine": {"name": engine, "params": {"topologyConfigPath": str(path), **params}}}


@pytest.fixture
def logins(fake_command, tmp_path):
    """`logins(server, provider, *hosts)` gives a request's status, and the hosts that pdsh was run for."""
    record = tmp_path / "logins"
    fake_command("pdsh", f'while [ "$1" != -w ]; do shift; done; echo "$2" | tr , "\\n" >>{record}; exit 1')

    def ask(server, provider, *hosts):
        record.write_text("")
        request = {"provider": {"name": provider}, "engine": {"name": "graph"}, "nodes": nodes(*hosts) if hosts else []}
        uid = server.call("/v1/generate", request)[1]
        # A login that fails is tried again for half a minute, which no test waits for.
        eventually(lambda: server.call(f"/v1/topology?uid={uid}")[0] != 202 or record.read_text())
        return server.call(f"/v1/topology?uid={uid}")[0] == 403, set(record.read_text().split())

    return ask


@pytest.fixture
def slurm(fake_command):
    fake_command("scontrol", 'printf "NodeName=gpu1 State=IDLE\\nNodeName=gpu2 State=IDLE\\n"')


def test_only_listed_hosts_are_logged_in_to(serve, logins, slurm, fake_command):
    reachable = ["*.lab.invalid", "spare[01-16]"]
    server = serve({"provider": "test", "nodes": nodes("listed"), "http": {"reachableHosts": reachable}})
    for provider in ("infiniband-bm", "lldp-bm", "oci-imds"):
        assert logins(server, provider, "gpu1", "stranger.invalid") == (True, set())
    assert logins(server, "lldp-bm", "spare1") == (True, set())
    fake_command("scontrol", "echo Unable to contact slurm controller >&2; exit 1")
    assert logins(server, "lldp-bm", "gpu1") == (True, set())
    fake_command("scontrol", "echo NodeName=gpu1 State=IDLE")
    assert logins(server, "lldp-bm", "gpu1", "listed", "spare07") == (False, {"gpu1", "listed", "spare07"})
    assert "a.lab.invalid" in eventually(
        lambda: logins(server, "lldp-bm", "a.lab.invalid")[1] - {"gpu1", "listed", "spare07"}
    )


def test_with_no_list_only_the_configs_provider_logs_in(serve, logins):
    server = serve({"providers": [{"name": "lldp-bm"}]})
    assert logins(server, "infiniband-bm", "any") == (True, set())
    assert logins(server, "", "any") == (False, {"any"})


def test_a_request_that_names_no_provider_meets_the_same_rule(serve, logins, slurm):
    server = serve({"providers": [{"name": "test"}, {"name": "lldp-bm"}]})
    assert logins(server, "", "gpu1", "stranger.invalid") == (True, set())


@pytest.mark.parametrize(("provider", "hosts"), [("lldp-bm", ["gpu1", "GPU2", "gpu2.lab.invalid"]), ("nscale", [])])
def test_an_excluded_node_is_never_logged_in_to(serve, logins, slurm, tmp_path, provider, hosts):
    save(tmp_path / "credentials.yaml", "{org: org, token: a-token}")
    api = dict.fromkeys(("radarApiUrl", "instanceApiUrl", "imdsUrl"), "http://127.0.0.1:9")
    config = {"provider": "test", "providerParams": api, "credentialsPath": "credentials.yaml"}
    server = serve(config | {"overrides": [{"nodes": "gpu2", "exclude": True}], "http": {"reachableHosts": ["*"]}})
    assert logins(server, provider, *hosts) == (False, {"gpu1"})


async def test_a_caller_cannot_pick_other_fields_from_the_configured_api(serve, tmp_path):
    async def api(request):
        return web.json_response({"items": [{"instance_id": "a", "network_path": ["l"], "bmc": {"password": "hush"}}]})

    def ask(url):
        save(tmp_path / "credentials.yaml", "token: the-operators")
        params = {"request": {"url": url}, "auth": {"type": "bearer"}, "caFile": "server.crt"}
        config = {"provider": {"name": "http", "params": params}, "credentialsPath": "credentials.yaml"}
        server = serve(config | {"engine": "slurm", "nodes": nodes("a")})
        assert server.generate({}) == (200, "SwitchName=l Nodes=a\n")
        provider = {"params": {"parsing": {"fields": {"acceleratorDomain": "/bmc/password"}}}}
        status, text = server.generate({"provider": provider})
        assert (status, "provider.creds" in text) == (403, True)
        assert server.generate({"provider": provider | {"creds": {"token": "the-callers"}}})[0] == 200

    async with serving_tls(api, tmp_path) as url:
        await anyio.to_thread.run_sync(ask, url)


def test_slurms_two_files_are_one_target_and_only_for_a_slurm_engine(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    conf, yaml = tmp_path / "topology.conf", tmp_path / "topology.yaml"
    flat = {"topologies": {"all": {"plugin": "topology/flat"}}}
    server = serve(model_config(file_sink("tree", "slurm", conf)), env={"SLURM_CONF": f"{tmp_path}/slurm.conf"})
    server.settled()
    assert [server.generate(body)[0] for body in (writing("slurm", yaml, **flat), writing("graph", yaml))] == [409] * 2
    # The sink's file may be a link to one of another name.
    conf.rename(tmp_path / "real")
    conf.symlink_to("real")
    assert server.generate(writing("slurm", yaml, **flat))[0] == 409
    server.configure(model_config(engine="slurm", engineParams={"topologyConfigPath": "graph.json"}))
    eventually(lambda: "reloaded" in server.log)
    assert [server.generate(writing("graph", path))[0] for path in (conf, yaml, "graph.json")] == [403, 403, 200]
    assert not yaml.exists()
    assert server.generate(writing("slurm", yaml, **flat))[0] == 200


def test_a_target_that_becomes_a_link_fails_only_its_job(serve, tmp_path):
    (tmp_path / "out").mkdir()
    private = save(tmp_path / "private", "kept")
    http = {"writablePaths": ["out/*", "exact", "*.yaml"]}
    server = serve({"provider": "test", "requestAggregationDelay": "2s", "http": http})
    uids = {path: server.call("/v1/generate", writing("graph", path))[1] for path in ("out/a", "exact")}
    for path in uids:
        (tmp_path / path).symlink_to(private)
    for uid in uids.values():
        eventually(lambda uid=uid: server.call(f"/v1/topology?uid={uid}")[0] in (403, 409))
    assert server.generate(writing("graph", "config.yaml")) == (403, "a request may not write the config\n")
    assert (private.read_text(), server.process.poll()) == ("kept", None)


def test_no_route_that_changes_anything_takes_another_sites_request(serve):
    server = serve({"provider": "test", "engine": "graph"})
    paths = json.loads(server.call("/v1/openapi.json")[1])["paths"]
    foreign = [{"Origin": "http://other.invalid"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
    foreign += [{"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")]
    for path in (path for path, methods in paths.items() if "post" in methods):
        assert {server.call(path, {}, headers=headers)[0] for headers in foreign} == {403}, path
    # A proxy may have rewritten Host.
    for headers in ({}, {"Origin": server.url}, {"Origin": "https://proxy.invalid", "Sec-Fetch-Site": "same-origin"}):
        assert server.call("/v1/generate", {}, headers=headers)[0] == 202
    assert server.call("/v1/status", headers={"Sec-Fetch-Site": "cross-site"})[0] == 200


def test_only_secrets_are_masked(serve, tmp_path):
    save(tmp_path / "credentials.yaml", "{username: topocast, password: open-sesame, verify: false}")
    server = serve({"provider": "test", "engine": "graph", "credentialsPath": "credentials.yaml"})
    params = {"generateResponseCode": 409, "errorMessage": "False open-sesame; run: topocast accept"}
    assert server.generate({"provider": {"params": params}}) == (409, "False ***; run: topocast accept\n")


def test_a_standby_refuses_another_sites_request_before_passing_it_on(serve):
    # With no cluster to hold a lease in, it stays a standby.
    server = serve({"leaderElection": {"lease": "topocast"}})
    assert server.call("/v1/generate", {})[0] == 503
    assert server.call("/v1/generate", {}, headers={"Origin": "http://other.invalid"})[0] == 403


def test_a_frozen_server_refuses_a_write_at_once_and_a_reload_counts_as_no_refusal(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    config = model_config(file_sink("tree", "slurm", "tree.conf"), requestAggregationDelay="1h")
    server = serve(config)
    server.settled()
    assert server.call("/v1/freeze", {})[0] == 200
    save(tmp_path / "model.yaml", model("n[1-5]"))
    server.configure(config | {"pageSize": 5})
    eventually(lambda: "reloaded" in server.log and server.status()["sinks"]["tree"]["state"] == "pending")
    assert server.generate(writing("slurm", "tree.conf"))[0] == 409
    assert json.loads(server.call("/v1/thaw", {})[1])["refused"] == 1
