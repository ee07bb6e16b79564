"""Which instance a node is: from a Node object, over the real pdsh and curl, and on the machine itself."""

import json
import shutil

import anyio
import pytest
from aiohttp import web

from pipeline.clients import open_clients
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.errors import TopocastError
from pipeline.model.inventory import Identity, Inventory
from stages.discovery.providers.clouds.base import REGION_LABEL, ZONE_LABEL
from tests.rig.pdsh import install_ssh
from tests.rig.provision import unavailable
from tests.support.brokers import own_identity
from tests.support.cloud import serving, started
from tests.support.clouds import aws
from tests.support.components import make_provider
from tests.support.kube import open_clients_fixture  # noqa: F401
from tests.support.program import topocast

OCID = "ocid1.instance.oc1.iad.aaaa"
PAGE = "<html>\n<h1>Please sign in</h1>\n</html>"
GKE_ID = {"container.googleapis.com/instance_id": "81"}


@pytest.mark.parametrize(
    ("name", "provider_id", "labels", "annotations", "expected"),
    [
        ("aws", "aws:///us-east-1a/i-0a1", {REGION_LABEL: "us-east-2"}, {}, ("i-0a1", "us-east-2")),
        ("aws", "aws:///us-west-2-lax-1a/i-0a1", {}, {}, ("i-0a1", "us-west-2")),
        ("aws", "aws:///us-gov-west-1b/i-0a1", {}, {}, ("i-0a1", "us-gov-west-1")),
        ("aws", "aws:///i-0a1", {}, {}, REGION_LABEL),
        ("aws", "aws:///us-east-1a/i-0a1", {REGION_LABEL: "host.example"}, {}, REGION_LABEL),
        ("aws", "aws:///us-east-1a/abc/fargate-ip-10-0-0-1", {}, {}, "names no aws instance"),
        ("aws", "kind://docker/kind/i-1", {}, {}, "names no aws instance"),
        ("aws", "", {}, {}, "run the broker"),
        ("gcp", "gce://project/us-central1-a/vm-1", {}, {}, ("vm-1", "us-central1-a")),
        ("gcp", "", {ZONE_LABEL: "us-east4-b", REGION_LABEL: "us-east4"}, GKE_ID, ("81", "us-east4-b")),
        ("oci", OCID, {}, {}, (OCID, "iad")),
        ("oci", f"oci://{OCID}", {REGION_LABEL: "us-ashburn-1"}, {}, (OCID, "us-ashburn-1")),
        ("nebius", "nebius://computeinstance-e00a", {}, {}, ("computeinstance-e00a", "local")),
    ],
)
def test_a_node_object_is_enough(name, provider_id, labels, annotations, expected):
    found = make_provider(name).identify_node(KubeNode("node", "", labels, annotations, provider_id))
    assert expected in found if isinstance(expected, str) else found == Identity(*expected)


class Metadata:
    """Each host's documents by path. A number is an error status."""

    def __init__(self):
        self.hosts, self.asked, self.required = {}, [], {}

    async def handle(self, request):
        if request.method == "PUT":
            assert (request.path, request.headers["X-aws-ec2-metadata-token-ttl-seconds"]) == (
                "/latest/api/token",
                "60",
            )
            return web.Response(text="session-token")
        if any(request.headers.get(key) != value for key, value in self.required.items()):
            return web.Response(status=401)
        self.asked.append(host := request.headers.get("X-Host", "own"))
        answer = self.hosts.get(host, {}).get(request.path, 404)
        if answer == 302:
            raise web.HTTPFound("/login")
        return web.Response(status=answer, text="i-nvalid") if isinstance(answer, int) else web.Response(text=answer)

    def newly_asked(self):
        asked, self.asked = sorted(set(self.asked)), []
        return asked


@pytest.fixture
async def metadata(fake_command, monkeypatch):
    curl = shutil.which("curl") or unavailable("curl", "install the Debian package curl")
    install_ssh(fake_command)
    service = Metadata()
    async with serving(service.handle) as url:
        # curl is beyond Python's guard on sockets, so this one takes no other address.
        guard = f'for last; do :; done; case $last in {url}/*) ;; *) echo "refused $last" >&2; exit 99;; esac'
        fake_command("curl", f'{guard}\nexec {curl} -H "X-Host: $HOST" "$@"')
        monkeypatch.setenv("TOPOCAST_METADATA_URL", url)
        yield service


def on_aws(instance, region="us-east-1"):
    return {"/latest/meta-data/instance-id": instance, "/latest/meta-data/placement/region": region}


def on_gcp(instance):
    return {"/computeMetadata/v1/instance/id": instance, "/computeMetadata/v1/instance/zone": "projects/1/zones/z-1-a"}


def on_oci(instance):
    return {"/opc/v2/instance/id": instance, "/opc/v2/instance/canonicalRegionName": "us-ashburn-1\r\n"}


def on_nebius(instance):
    data = {"id": instance, "region": "eu-north1"}
    return {f"/v1/instance-data/{key}": text for key, text in data.items()} | {"/v1/instance-data": json.dumps(data)}


CLOUDS = {
    "aws": (on_aws, {"X-aws-ec2-metadata-token": "session-token"}, Identity("i-0a1", "us-east-1")),
    "gcp": (on_gcp, {"Metadata-Flavor": "Google"}, Identity("8123456789012345678", "z-1-a")),
    "oci": (on_oci, {"Authorization": "Bearer Oracle"}, Identity(OCID, "us-ashburn-1")),
    "nebius": (on_nebius, {"Metadata": "true"}, Identity("computeinstance-a", "eu-north1")),
}


@pytest.mark.parametrize("name", CLOUDS)
async def test_a_failing_node_costs_only_itself_and_no_page_becomes_an_id(metadata, name):
    documents, metadata.required, identity = CLOUDS[name]
    answers = {"good": identity.instance, "page": PAGE, "word": "Forbidden", "blank": "", "broken": 500, "moved": 302}
    metadata.hosts = {host: documents(answer) for host, answer in answers.items()}
    async with open_clients() as clients:
        found = await make_provider(name, clients=clients).identify_hosts([*answers, "down1"])
    assert found.pop("good") == identity
    assert all(isinstance(reason, str) and "\n" not in reason for reason in found.values())
    assert "No route to host" in found["down1"]
    assert "500" in found["broken"]
    assert "is not a valid instance ID" in found["page"]


@pytest.mark.parametrize("name", CLOUDS)
async def test_a_machine_knows_itself(metadata, clients, name):
    documents, metadata.required, identity = CLOUDS[name]
    metadata.hosts["own"] = documents(identity.instance)
    assert await own_identity(name, clients) == identity
    for answer in (PAGE, "x" * (2 << 20)):
        metadata.hosts["own"] = documents(answer)
        with pytest.raises(TopocastError, match="metadata service"):
            await own_identity(name, clients)


async def test_a_sweep_that_identifies_nobody_fails(metadata):
    async with open_clients() as clients:
        with pytest.raises(TopocastError, match=r"no node could be identified\. down1: .*No route"):
            await make_provider("aws", clients=clients).identify_hosts(["down1", "down2"])


async def test_identities_are_kept_until_there_is_reason_to_doubt_them(metadata, monkeypatch, tmp_path):
    async with started(aws.Fake(), monkeypatch, tmp_path) as cloud, open_clients() as clients:
        first, second, third, bare = cloud.instances[0], cloud.instances[30], cloud.instances[60], cloud.instances[7]
        metadata.hosts = {"a": on_aws(first.id), "b": on_aws(second.id), "cpu": on_aws(bare.id)}

        async def discover():
            provider = make_provider("aws", clients=clients)
            found = await provider.identify_hosts(["a", "b", "cpu", "late"])
            known = {name: answer for name, answer in found.items() if isinstance(answer, Identity)}
            skipped = {name: answer for name, answer in found.items() if name not in known}
            return await provider.discover(Inventory.of(known, skipped))

        findings = await discover()
        assert (findings.fabric.paths, findings.silent) == ({"a": first.path, "b": second.path}, {"late"})
        assert metadata.newly_asked() == ["a", "b", "cpu", "late"]

        await discover()
        assert metadata.newly_asked() == ["late"]

        cloud.instances.remove(second)
        metadata.hosts["b"] = on_aws(third.id)
        findings = await discover()
        assert findings.fabric.paths == {"a": first.path, "b": third.path}
        assert findings.identities == {"b": Identity(third.id, "us-east-1")}
        assert metadata.newly_asked() == ["b", "late"]

        # A replacement that takes a while to boot.
        cloud.instances.remove(third)
        metadata.hosts["b"] = {}
        assert "b" not in (await discover()).fabric.paths
        metadata.hosts["b"] = on_aws(cloud.instances[90].id)
        assert (await discover()).fabric.paths["b"] == cloud.instances[90].path

        monkeypatch.setattr("stages.discovery.providers.clouds.hosts.MAX_AGE_SECONDS", 0)
        metadata.hosts |= {"a": {}, "cpu": on_aws(cloud.instances[1].id)}
        paths = (await discover()).fabric.paths
        assert (paths["a"], paths["cpu"]) == (first.path, cloud.instances[1].path)


def rdma(*tiers, fabric=None):
    place = dict(zip(("customerLocalBlock", "customerNetworkBlock", "customerHPCIslandId"), tiers, strict=False))
    return {"/opc/v2/host/rdmaTopologyData": json.dumps(place | {"customerGpuMemoryFabric": fabric}, indent=2)}


async def test_oci_imds_places_slurms_nodes(metadata, fake_command, tmp_path):

    metadata.required = {"Authorization": "Bearer Oracle"}
    metadata.hosts = {"n1": rdma("lb2", "nb", "is", fabric="g"), "n2": rdma("lb1", "nb", "is"), "n3": rdma()}
    metadata.hosts["n4"] = {"/opc/v2/host/rdmaTopologyData": PAGE}
    names = [*metadata.hosts, "n5", "down1"]
    findings = await make_provider("oci-imds").discover(Inventory.of({name: Identity(name) for name in names}))
    assert (findings.domains.domains, findings.silent) == ({"n1": "g"}, {"n4", "n5", "down1"})

    fake_command("scontrol", "\n".join(f"echo NodeName={name} State=IDLE" for name in names))
    body = json.dumps({"provider": {"name": "oci-imds"}, "engine": {"name": "slurm"}})
    done = await anyio.to_thread.run_sync(lambda: topocast("generate", "-", stdin=body))
    assert done.returncode == 0, done.stderr
    assert "# switch.1.2=lb2\nSwitchName=switch.1.2 Nodes=n1\n" in done.stdout
    assert "SwitchName=no-topology Nodes=down1,n[3-5]\n" in done.stdout

    with pytest.raises(TopocastError, match="no node could be asked"):
        await make_provider("oci-imds").discover(Inventory.of({"down1": Identity("down1")}))


async def test_oci_imds_falls_back_to_the_rack_and_network_block(metadata):
    host = {"/opc/v2/host": json.dumps({"rackId": "rack", "networkBlockId": "nb"})}
    metadata.hosts = {"plain": host, "blank": rdma() | host, "rdma": rdma("lb", "nb", "is") | host}
    findings = await make_provider("oci-imds").discover(Inventory.of({name: Identity(name) for name in metadata.hosts}))
    assert findings.fabric.paths == {"plain": ("rack", "nb"), "blank": ("rack", "nb"), "rdma": ("lb", "nb", "is")}
