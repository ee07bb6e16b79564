"""What the chart makes of its values, with no cluster."""

import base64
import json
import re

import pytest
import re2
import yaml

from stages.discovery.providers.clouds.base import MetadataProvider
from stages.discovery.registry import PROVIDERS
from tests.rig.helm import CHART, HelmError, Release, helm
from tests.support.program import ROOT, in_process, save, topocast
from topocast import __version__

EXAMPLES = sorted(path.name for path in (CHART / "examples").iterdir())
TREE = {"plugin": "topology/tree"}
SLINKY = {
    "namespace": "slurm",
    "podSelector": {"matchLabels": {"app": "slurmd"}},
    "topologyConfigmapName": "extra",
    "topologyConfigPath": "topology.conf",
}
UNCHECKED = {"validation": {"enabled": False}}


def can(verbs, *resources, where=""):
    return {f"{verb} {resource}{where and f' in {where}'}" for verb in verbs.split() for resource in resources}


OWN = can("create", "leases", "configmaps", where="topograph")
OWN |= can("get update", "leases/topocast", "configmaps/topocast-state", where="topograph")
OWN |= can("list watch", "configmaps/topocast-state", where="topograph")
OWN |= can("list watch patch", "configmaps/topocast-status", where="topograph")
OWN |= can("get create patch", "events", where="topograph")
NODES = can("list watch", "nodes") | can("get create patch", "events", where="default")
GANGS = {"list pods", "create events"}
TOPOLOGIES = NODES | GANGS | can("get list watch create patch delete", "topologies")
NFD = ("nodefeatures", "nodefeaturegroups")
SLURMD = can("list watch", "pods", where="slurm")
MAP = can("get list watch patch", "configmaps/extra", where="slurm") | can("create", "configmaps", where="slurm")


@pytest.fixture
def validate(monkeypatch, tmp_path):
    def run(release):
        for name, value in release.env().items():
            monkeypatch.setenv(name, value)
        return in_process("validate", "-c", save(tmp_path / "config.yaml", yaml.safe_dump(release.config())))

    return run


def test_the_chart_passes_lint_and_has_this_version():
    helm("lint", "--strict", CHART)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_gives_a_valid_config(example, validate):
    done = validate(Release.render(example))
    assert re.search(r"is valid: .* \d+ sinks? \(", done.stdout), done.stderr


@pytest.mark.parametrize(
    ("sink", "expected"),
    [
        ({"engine": "graph"}, set()),
        ({"engine": "k8s"}, NODES | GANGS | {"patch nodes"}),
        ({"engine": "k8s", "dryRun": True}, NODES),
        ({"engine": "kueue"}, TOPOLOGIES | can("get list watch", "resourceflavors", "clusterqueues")),
        ({"engine": "kai"}, TOPOLOGIES | can("list watch", "podgroups")),
        ({"engine": "volcano"}, NODES | GANGS | can("get list watch create patch delete", "hypernodes")),
        ({"engine": "volcano", "dryRun": True}, NODES | can("list watch", "hypernodes")),
        (
            {"engine": "nfd"},
            NODES | GANGS | can("get list watch create patch delete", *NFD, where="node-feature-discovery"),
        ),
        (
            {"engine": "nfd", "params": {"cleanup": False}},
            NODES | GANGS | can("get list watch create patch", *NFD, where="node-feature-discovery"),
        ),
        ({"engine": "slinky", "params": SLINKY}, NODES | SLURMD | MAP),
        (
            {"engine": "slinky", "params": SLINKY | {"USEDYNAMICNODES": "true", "configUpdateMode": "none"}},
            NODES | SLURMD | {"patch nodes"} | can("list watch", "configmaps/extra", where="slurm"),
        ),
        (
            {
                "engine": "slinky",
                "params": SLINKY
                | {"topologies": {"gpu": TREE | {"partition": "gpu", "podSelector": {"matchLabels": {}}}}},
            },
            NODES | SLURMD | MAP | can("get create", "pods/exec", where="slurm"),
        ),
    ],
)
def test_a_sink_is_granted_what_it_needs_and_no_more(sink, expected):
    assert Release.render({"sinks": [sink]}).grants() == OWN | expected


@pytest.mark.parametrize(
    ("accelerator", "cliques"),
    [
        ({}, False),
        ({"source": "nvidia-smi"}, True),
        ({"source": "nvidia-smi", "computeDomainCliques": False}, False),
        ({"source": "kubernetes-label", "kubernetesLabel": {"key": "rack"}}, False),
    ],
)
def test_infiniband_may_exec_only_beside_its_daemon_set(accelerator, cliques):
    params = {"accelerator": accelerator, "broker": {"daemonSet": "tools", "namespace": "fabric"}}
    release = Release.render({"provider": {"name": "infiniband-k8s", "params": params}, "engine": {"name": "graph"}})
    scan = can("get", "daemonsets/tools", where="fabric") | can("list watch", "pods", where="fabric")
    scan |= can("get create", "pods/exec", where="fabric")
    assert release.grants() == OWN | NODES | scan | ({"list computedomaincliques"} if cliques else set())
    assert bool(release.all("DaemonSet")) == (accelerator.get("source") == "nvidia-smi")


def test_dra_may_list_cliques_unless_it_reads_another_label():
    rack = {"accelerator": {"source": "kubernetes-label", "kubernetesLabel": {"key": "rack"}}}
    for params, cliques in (({}, True), (rack, False)):
        grants = Release.render({"provider": {"name": "dra", "params": params}}).grants()
        assert ("list computedomaincliques" in grants) == cliques


def test_the_brokers_pods_may_be_watched_only_by_a_source():
    provider = {"provider": {"name": "infiniband-k8s"}}
    assert "watch pods in topograph" in Release.render(provider).grants()
    assert "watch pods in topograph" not in Release.render(provider | {"sources": [{"kind": "interval"}]}).grants()


def test_every_cloud_that_needs_its_metadata_service_gets_a_broker():
    for name in PROVIDERS.names():
        kind = PROVIDERS.load(name)
        if issubclass(kind, MetadataProvider):
            release = Release.render({"provider": {"name": name}} | UNCHECKED)
            assert bool(release.all("DaemonSet")) != bool(kind.provider_id_scheme)


def test_the_broker_may_exec_only_for_nvidia_smi():
    assert Release.render("fan-out.yaml").grants("DaemonSet") == can("get patch", "nodes")
    provider = {"name": "infiniband-k8s", "params": {"accelerator": {"source": " Nvidia-SMI"}}}
    assert Release.render({"provider": provider}).grants("DaemonSet") == (
        can("get patch", "nodes")
        | can("get", "daemonsets/nvidia-device-plugin-daemonset", where="gpu-operator")
        | can("list", "pods", where="gpu-operator")
        | can("get create", "pods/exec", where="gpu-operator")
    )


@pytest.mark.parametrize(
    ("provider", "enabled", "runs"),
    [
        ("test", True, False),
        ("dra", True, False),
        ("aws", None, False),
        ("aws", True, True),
        ("lldp-k8s", None, True),
        ("infiniband-k8s", False, False),
    ],
)
def test_the_broker_runs_only_where_it_is_of_use(provider, enabled, runs):
    broker = {} if enabled is None else {"enabled": enabled}
    release = Release.render({"provider": {"name": provider}, "nodeDataBroker": broker})
    assert bool(release.all("DaemonSet")) == ("NODE_DATA_BROKER_NAME" in release.env()) == runs
    assert len(release.all("ServiceAccount")) == 1 + runs


def test_the_chart_knows_which_providers_list_their_own_nodes():
    listing = {name for name in PROVIDERS.names() if PROVIDERS.load(name).lists_nodes}
    assert {name for name in PROVIDERS.names() if name.endswith(("-sim", "-file"))} <= listing
    values = {"providers": [{"name": name} for name in listing], "engine": {"name": "graph"}}
    assert "inventory" not in Release.render(values | UNCHECKED).config()
    # It would hold a request for the provider `test` to the cluster's Nodes.
    assert "inventory" not in Release.render({"provider": {"name": "dra"}}).config()
    unaided = {"provider": {"name": "dra"}, "engine": {"name": "graph"}}
    assert Release.render(unaided).config()["inventory"] == "kubernetes"


@pytest.mark.parametrize(
    ("name", "server", "broker"),
    [
        ("topograph", "topograph", "topograph-node-data-broker"),
        ("site", "site-topograph", "site-topograph-node-data-broker"),
        ("a" * 53, "a" * 53 + "-topograph", "a" * 46 + "-node-data-broker"),
    ],
)
def test_name_override_gives_topographs_names(name, server, broker):
    release = Release.render("topograph-simulated-gb200.yaml", {"nameOverride": "topograph"}, name=name)
    names = {manifest["metadata"]["name"] for manifest in release.objects}
    assert names == {server, broker, f"{server}-status", f"{server}-test-healthz", f"{server}-test-metrics"}
    for kind, app in (("Deployment", "topograph"), ("DaemonSet", "node-data-broker")):
        assert release.container(kind)["name"] == app
        selector = {"app.kubernetes.io/name": app, "app.kubernetes.io/instance": name}
        assert release.one(kind)["spec"]["selector"] == {"matchLabels": selector}
    assert release.pod()["metadata"]["labels"]["app.kubernetes.io/component"] == "api-server"


def test_topographs_values_reach_the_config_and_the_pod():
    metadata = {"instanceID": {"type": "label", "key": "id"}, "region": {"type": "label", "key": "zone"}}
    federation = {"credentialsConfigmap": "google", "audience": "//pool"}
    release = Release.render(
        {
            "provider": {"name": "gcp", "params": {"trimTiers": 1, "workloadIdentityFederation": federation}},
            "config": {"credentialsSecret": "keys", "nodeMetadata": metadata, "pageSize": 1000000},
            "kubeClient": {"qps": 2.5, "burst": 1000000},
            "service": {"port": 8000},
            "image": {"repository": "example.com/nvidia/topograph", "tag": "v1.0.0"},
            "env": {"EXTRA": 5},
            "nodeObserver": {"replicaCount": 1, "topograph": {"trigger": None}},
            "otlp": {"endpoint": "http://collector:4318"},
        }
    )
    config = release.config()
    assert config["provider"] == {"name": "gcp", "params": {"trimTiers": 1}}
    assert (config["nodeMetadata"], config["pageSize"], config["http"]) == (metadata, 1000000, {"port": 8000})
    assert release.container()["image"] == f"topocast:{__version__}"
    env = release.env()
    assert (env["KUBE_QPS"], env["KUBE_BURST"], env["EXTRA"]) == ("2.5", "1000000", "5")
    assert env["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://collector:4318"
    mounts = release.container()["volumeMounts"]
    files = (config["credentialsPath"], env["GOOGLE_APPLICATION_CREDENTIALS"], "/var/run/service-account/token")
    assert {file.rpartition("/")[0] for file in files} <= {mount["mountPath"] for mount in mounts}
    # A file mounted with subPath never changes, so it could not be reloaded.
    assert not any("subPath" in mount for mount in mounts)


def test_inline_credentials_go_only_into_a_secret():
    release = Release.render({"provider": {"name": "aws", "creds": {"token": "hidden"}}})
    assert yaml.safe_load(base64.b64decode(release.one("Secret")["data"]["credentials.yaml"])) == {"token": "hidden"}
    assert "hidden" not in str(release.objects)


def test_the_spellings_of_topograph_0_5_are_translated():
    release = Release.render(
        {
            "global": {"provider": {"name": "infiniband-k8s", "params": {"useGpuCliqueLabel": True}}},
            "node-observer": {"topograph": {"trigger": {"nodeSelector": {"gpu": "true"}}}},
            "node-data-broker": {
                "podSecurityContext": {"runAsNonRoot": False, "runAsUser": 0},
                "securityContext": {"privileged": True},
            },
        }
    )
    accelerator = {"source": "kubernetes-label", "kubernetesLabel": {"key": "nvidia.com/gpu.clique"}}
    assert release.config()["provider"] == {"name": "infiniband-k8s", "params": {"accelerator": accelerator}}
    assert {"kind": "nodes", "params": {"nodeSelector": {"gpu": "true"}}} in release.config()["sources"]
    context = release.pod("DaemonSet")["spec"]["securityContext"]
    assert (context["runAsNonRoot"], context["runAsUser"]) == (False, 0)
    assert release.container("DaemonSet")["securityContext"]["allowPrivilegeEscalation"]


def test_the_route_and_the_monitor_find_the_service_on_the_oldest_kubernetes():
    values = {"gatewayAPI": {"enabled": True, "parentRefs": [{"name": "edge"}]}, "networkPolicy": {"enabled": True}}
    release = Release.render(values | {"serviceMonitor": {"enabled": True, "namespace": "metrics"}}, version="1.27.0")
    service, monitor = release.one("Service"), release.one("ServiceMonitor")["spec"]
    assert release.one("HTTPRoute")["spec"]["rules"] == [{"backendRefs": [{"name": "topocast", "port": 49021}]}]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    replicas, scraper = release.one("NetworkPolicy")["spec"]["ingress"][0]["from"]
    assert replicas["podSelector"]["matchLabels"].items() <= release.pod()["metadata"]["labels"].items()
    assert scraper["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "metrics"}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"ingress": {"enabled": True}, "gatewayAPI": {"enabled": True}}, "keep one"),
        ({"gatewayAPI": {"enabled": True}}, "parentRefs"),
        ({"kubeClient": {"qps": 5}, "env": {"KUBE_QPS": "9"}}, "env.KUBE_QPS"),
        ({"config": {"sinks": [{"engine": "kueue"}]}}, "config.sinks"),
        ({"config": {"requestAggregationDelay": 15}}, "requestAggregationDelay"),
        ({"sinks": [{"engine": "k8s", "parms": {}}]}, "parms"),
        ({"engine": {"name": "slinky", "params": SLINKY | {"namespace": ""}}}, "params.namespace"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name"),
        ({"provider": {"name": "aws"}, "providers": [{"name": "dra"}]}, "keep one"),
        ({"providers": [{"name": "dra", "credentialsPath": "dra.yaml"}]}, "credentialsSecret"),
        ({"prometheusRule": {"enabled": True}}, "prometheusRule.selector"),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    with pytest.raises(HelmError, match=complaint):
        Release.render(values)


def test_the_charts_copies_are_current():
    for original in (ROOT / "config/config.schema.json", ROOT / "config/monitoring/alerts.yaml"):
        assert (CHART / "files" / original.name).read_text() == original.read_text(), "run scripts/chart_files"
    # Helm takes a pattern that Go cannot compile for one that nothing matches.
    for pattern in re.findall(r'"pattern": ("[^"]*")', (CHART / "files/config.schema.json").read_text()):
        re2.compile(json.loads(pattern).replace(r"\Z", r"\z"))


def slurm(**params):
    return {"sinks": [{"engine": "slurm", "params": {"plugin": "topology/block"} | params}]}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"provider": {"name": "draa"}}, "provider.name: .*draa.* dra,"),
        ({"providers": [{"name": "dra"}, {"name": "awz"}]}, r"providers\[1\].name"),
        ({"engine": {"name": "k9s"}}, "engine: .*k9s"),
        ({"sources": [{"kind": "node"}]}, r"sources\[0\].kind"),
        ({"provider": {"name": "netq"}}, "provider.params.apiUrl: is required"),
        ({"provider": {"name": "dra", "params": {"nodeSelecter": {}}}}, "nodeSelecter: unknown key"),
        ({"provider": {"name": "dra", "params": {"nodeSelector": "gpu"}}}, "expected a mapping"),
        ({"providers": [{"name": "dra", "facets": ["domain"]}]}, "one of domains, fabric"),
        ({"overrides": [{"nodes": "a", "exclude": "perhaps"}]}, "true or false"),
        ({"engine": {"name": "k8s", "params": {"dryRun": True}}}, "dryRun: unknown key"),
        ({"config": {"guard": {"maxLoss": 25}}}, "guard.maxLoss: .*at most 1"),
        ({"config": {"guard": {"window": 60}}}, "guard.window: .*duration"),
        (slurm(plugin="block"), "plugin: .*topology/block"),
        (slurm(blockSizes=[18, 54]), "54 is not a power-of-two"),
        (slurm(blockSizes=[1.5]), "whole number"),
        (slurm(plugin="", topologies={"topo3": TREE}), "topo3: topology/tree needs nodes"),
        # What topocast takes, the chart must take too.
        (slurm(BLOCKSIZES=["18", 72], stableBlocks="Yes", blockName=None), None),
        ({"provider": {"name": "infiniband-k8s", "params": {"accelerator": {}}}}, None),
        ({"config": {"guard": {"maxLoss": "0.5"}, "history": {"keep": "30d"}, "pageSize": 1000000}}, None),
        ({"overrides": [{"nodes": ["a", 7], "domain": 3}, {"nodes": "b[1-2]", "exclude": True}]}, None),
    ],
)
def test_the_chart_refuses_a_config_only_if_topocast_does(values, complaint, validate):
    done = validate(Release.render(values | (UNCHECKED if complaint else {})))
    assert done.returncode == (2 if complaint else 0), done.stderr
    if complaint:
        with pytest.raises(HelmError, match=complaint):
            Release.render(values)


def test_a_plugin_is_let_through_by_name():
    provider = {"name": "acme", "params": {"anything": 1}}
    assert Release.render({"provider": provider, "validation": {"plugins": ["acme"]}}).config()["provider"] == provider


def test_the_hook_is_on_by_default_and_both_tokens_are_mounted():
    secrets = {"tokenSecret": "writers", "readTokenSecret": "readers"}
    release = Release(helm("template", "topocast", CHART, values=[{"config": secrets}]))
    for kind in ("Job", "Deployment"):
        volumes = {one["name"]: one.get("secret") for one in release.pod(kind)["spec"]["volumes"]}
        mounted = {f"{one['mountPath']}/token": volumes[one["name"]] for one in release.container(kind)["volumeMounts"]}
        http = release.config(kind)["http"]
        assert [mounted[http[key]]["secretName"] for key in ("tokenFile", "readTokenFile")] == ["writers", "readers"]


def test_the_hook_validates_the_new_config_and_needs_nothing_that_the_release_makes(tmp_path):
    twins = [{"name": "one", "engine": "k8s"}, {"name": "two", "engine": "k8s"}]
    release = Release.render({"validation": {"hook": True}, "sinks": twins})
    assert release.config("Job") == release.config()
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(release.config("Job")))
    arguments = [word.removeprefix("/etc/topocast/") for word in release.container("Job")["args"]]
    done = topocast(*arguments, env=release.env("Job"), cwd=tmp_path)
    assert (done.returncode, "both write" in done.stderr) == (2, True)

    release = Release.render({"validation": {"hook": True}, "provider": {"name": "aws", "creds": {"a": "b"}}})
    hooks = {
        (one["kind"], one["metadata"]["name"])
        for one in release.objects
        if one["metadata"].get("annotations", {}).get("helm.sh/hook") == "pre-install,pre-upgrade"
    }
    pod = release.pod("Job")["spec"]
    config, credentials = pod["volumes"]
    assert {("ConfigMap", config["configMap"]["name"]), ("Secret", credentials["secret"]["secretName"])} < hooks
    assert pod["serviceAccountName"] == "default"


def test_the_slinky_example_sees_pods_only_in_slurms_namespace():
    assert {grant for grant in Release.render("topograph-dra-slinky.yaml").grants() if "pods" in grant} == SLURMD
    others = {"nodeObserver": {"topograph": {"trigger": {"podSelector": {"matchLabels": {"app": "other"}}}}}}
    assert "watch pods" in Release.render("topograph-dra-slinky.yaml", others).grants()


def test_a_node_selector_is_dropped_only_where_the_provider_has_none():
    params = {"nodeSelector": {"pool": "gpu"}}
    for name, kept in (("aws", {}), ("dra", params)):
        assert Release.render({"provider": {"name": name, "params": params}}).config()["provider"]["params"] == kept


def test_each_of_several_providers_gets_its_rights_and_credentials():
    def scanner(name):
        return {"id": name, "name": "infiniband-k8s", "params": {"broker": {"daemonSet": "tools", "namespace": name}}}

    providers = [scanner("east"), scanner("west"), {"name": "dra"}, {"name": "aws", "credentialsPath": "aws.yaml"}]
    release = Release.render({"providers": providers, "config": {"credentialsSecret": "keys"}})
    assert {"get pods/exec in east", "get pods/exec in west", "list computedomaincliques"} <= release.grants()
    config, mounts = release.config(), release.container()["volumeMounts"]
    assert config["providers"][3]["credentialsPath"] in {f"{mount['mountPath']}/aws.yaml" for mount in mounts}
    assert "credentialsPath" not in config


def test_nodes_may_be_read_for_an_overrides_selector():
    values = {"engine": {"name": "graph"}}
    assert Release.render(values | {"overrides": [{"nodes": "a", "exclude": True}]}).grants() == OWN
    selected = [{"nodeSelector": {"a": "b"}, "exclude": True}]
    assert Release.render(values | {"overrides": selected}).grants() == OWN | NODES


def test_without_the_status_there_is_no_right_to_events():
    release = Release.render({"config": {"statusConfigMap": ""}})
    assert "statusConfigMap" not in release.config()
    assert not [grant for grant in release.grants() if "events" in grant or "status" in grant]


def test_an_empty_list_means_no_sinks_whatever_the_engine(validate):
    release = Release.render("topograph-dra-slinky.yaml", {"sinks": []})
    assert (release.config()["sinks"], "no sinks" in validate(release).stdout) == ([], True)
    assert "patch nodes" not in Release.render({"provider": {"name": "dra"}, "sinks": []}).grants()


def test_a_startup_taint_is_tolerated_and_brings_the_policy_where_kubernetes_has_those():
    values = {"provider": {"name": "lldp-k8s"}, "engine": {"name": "k8s", "params": {"startupTaint": "x.io/new"}}}
    release = Release.render(values)
    for kind in ("Deployment", "DaemonSet"):
        assert {"key": "x.io/new", "operator": "Exists"} in release.pod(kind)["spec"]["tolerations"]
    assert release.all("ValidatingAdmissionPolicy")
    assert not Release.render(values, version="1.29.0").all("ValidatingAdmissionPolicy")
    assert not Release.render(values | {"validatingAdmissionPolicy": {"enabled": False}}).all(
        "ValidatingAdmissionPolicy"
    )


def test_slinky_may_exec_to_read_back_only_if_it_is_told_to():
    sinks = [{"engine": "slinky", "params": SLINKY}]
    allowed, usual = (Release.render({"sinks": sinks, "rbac": {"slinkyReadBack": on}}).grants() for on in (True, False))
    assert allowed - usual == can("get create", "pods/exec", where="slurm")
