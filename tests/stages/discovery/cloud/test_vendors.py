"""What is particular to AWS, Google Cloud, OCI and Nebius."""

import base64
import datetime
import json
import time

import anyio
import jwt
import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from pipeline.errors import InputError
from pipeline.model.inventory import Identity, Inventory
from tests.support.cloud import serving, started
from tests.support.clouds import aws, gcp, nebius, oci
from tests.support.components import make_provider
from tests.support.keys import private_key, private_pem


@pytest.fixture
def start(monkeypatch, tmp_path):
    return lambda fake: started(fake, monkeypatch, tmp_path)


def placed(result):
    assert hasattr(result, "fabric"), result
    return len(result.fabric.paths)


def documents(by_path):
    async def handle(request):
        return web.Response(text=by_path[request.path]) if request.path in by_path else web.Response(status=404)

    return serving(handle)


async def test_aws_reads_four_network_nodes_for_more_than_100_instances(start):
    async with start(aws.Fake()) as cloud:
        for item in cloud.instances:
            item.path = (f"nn-{item.name[:-1]}-{item.path[0]}", *item.path) if item.path else ()
        findings = await cloud.discover()
    assert placed(findings) == 249
    assert findings.fabric.paths["gpu124"] == ("nn-gpu12-leaf-4", "leaf-4", "spine-0-0", "core-us-east-1")
    assert {size for _, _, size in cloud.pages} == {20}


async def test_aws_lists_the_region_in_pages_of_at_most_100_when_an_instance_is_gone(start):
    async with start(aws.Fake()) as cloud:
        inventory = cloud.inventory()
        gone = cloud.instances.pop(110)
        findings = await cloud.discover(inventory, page_size=5000)
    assert placed(findings) == 248
    assert gone.id in findings.fabric.reasons[gone.name]
    assert [token for _, token, size in cloud.pages if size == 100] == [None, "100"]


async def test_aws_prefers_given_keys_and_does_not_retry_them_once_expired(start):
    cloud = aws.Fake()
    cloud.renews_tokens = False
    cloud.credentials = lambda: {"accessKeyId": "AKIDEXAMPLE", "secretAccessKey": "sesame", "token": cloud.secret}
    async with start(cloud):
        assert placed(await cloud.discover()) == 249
        cloud.fault = "expired token"
        failure = await cloud.discover()
    assert (failure.status, failure.transient, cloud.refusals, cloud.tokens) == (401, False, 1, [])


async def test_aws_uses_the_instance_role_and_says_when_there_is_none(start, monkeypatch):
    async with start(aws.Fake()) as cloud:
        monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE")
        failure = await cloud.discover()
        assert (failure.status, failure.transient) == (502, False)
        assert "no AWS credentials" in failure.message
        keys = {"AccessKeyId": "ASIA1", "SecretAccessKey": "sesame", "Token": cloud.issue_token()}
        roles = "/latest/meta-data/iam/security-credentials/"
        role = json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"})
        async with documents({"/latest/api/token": "t", roles: "node", f"{roles}node": role}) as url:
            monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
            assert placed(await cloud.discover(params={"imdsUrl": f"{url}/latest"})) == 249


async def test_gcp_has_a_domain_only_where_nvlink_spans_machines(start):
    async with start(gcp.Fake()) as cloud:
        findings = await cloud.discover(page_size=9000)
        chosen = await cloud.discover(params={"nvlinkMachineTypes": ["a4-"]})
    assert findings.domains.domains == {f"gpu{number:03}": "leaf-1" for number in range(25, 50)}
    assert len(chosen.domains.domains) == 249 - 25
    assert cloud.pages[0][2] == "500"


async def test_gcp_finds_an_instance_by_the_name_in_a_provider_id(start):
    async with start(gcp.Fake()) as cloud:
        findings = await cloud.discover(Inventory.of({"node": Identity("vm-gpu030", "us-central1-a")}))
    assert findings.fabric.paths == {"node": cloud.instances[30].path}


async def test_gcp_waits_out_a_quota_that_comes_as_403(start):
    cloud = gcp.Fake()
    cloud.fault = "throttling"
    cloud.refuse = lambda *_: web.json_response({"error": {"errors": [{"reason": "rateLimitExceeded"}]}}, status=403)
    async with start(cloud):
        assert placed(await cloud.discover()) == 249


async def test_gcp_takes_project_and_token_from_the_machine(start, monkeypatch):
    async with start(gcp.Fake()) as cloud:
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
        failure = await cloud.discover()
        assert (failure.status, "project_id" in failure.message) == (400, True)
        grant = json.dumps({"access_token": cloud.issue_token(), "expires_in": 3000})
        known = {"project/project-id": "training", "instance/service-accounts/default/token": grant}
        async with documents({f"/computeMetadata/v1/{path}": text for path, text in known.items()}) as url:
            monkeypatch.delenv("TOPOCAST_METADATA_URL")
            monkeypatch.setenv("GCE_METADATA_HOST", url.removeprefix("http://"))
            assert placed(await cloud.discover()) == 249


async def test_gcp_federates_a_pods_token(start, tmp_path):
    async with start(gcp.Fake()) as cloud:
        (tmp_path / "jwt").write_text("federated")
        account = {
            "type": "external_account",
            "audience": "cluster",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{cloud.url}/token",
            "credential_source": {"file": str(tmp_path / "jwt")},
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        assert placed(await cloud.discover(params={"project_id": "training"})) == 249
        assert "names no project" in (await cloud.discover()).message


@pytest.mark.parametrize("content", ["", "[]", '{"type": "service_account"}'])
async def test_gcp_names_a_bad_credentials_file(start, tmp_path, content):
    async with start(gcp.Fake()) as cloud:
        (tmp_path / "account.json").write_text(content)
        failure = await cloud.discover()
    assert (failure.status, "account.json is not a Google credentials file" in failure.message) == (400, True)


async def test_oci_finds_hosts_in_child_compartments_and_numbers_their_switches(start):
    async with start(oci.Fake()) as cloud:
        findings = await cloud.discover()
    assert placed(findings) == 249
    names = findings.fabric.switch_names
    assert [names[switch] for switch in findings.fabric.paths["gpu150"]] == ["switch.1.1", "switch.2.1", "switch.3.1"]
    assert [names[switch] for switch in findings.fabric.paths["gpu099"]] == ["switch.1.10", "switch.2.4", "switch.3.2"]
    assert findings.domains.sub_domains["gpu034"] == "fabric-1.r4"
    assert sorted(cloud.hosts_read) == [f"gpu{number:03}" for number in range(25, 50)]


async def test_oci_reads_the_sdks_config_file(start, tmp_path, monkeypatch):
    (tmp_path / "key.pem").write_text(private_pem())
    entries = {"tenancy": oci.TENANCY, "user": oci.USER, "fingerprint": oci.FINGERPRINT, "region": "us-ashburn-1"}
    lines = [f"{key}={value}" for key, value in (entries | {"key_file": tmp_path / "key.pem"}).items()]
    (tmp_path / "config").write_text("\n".join(["[DEFAULT]", *lines]))
    monkeypatch.setenv("OCI_CONFIG_FILE", str(tmp_path / "config"))
    cloud = oci.Fake()
    cloud.credentials = lambda: None
    async with start(cloud):
        assert placed(await cloud.discover()) == 249


class PrincipalFake(oci.Fake):
    """Takes session tokens, each bound to the key that asked for it."""

    def __init__(self):
        super().__init__()
        self.renews_tokens, self.keys = True, {}

    def credentials(self):
        return None

    def grant(self, key):
        claims = {"iat": int(time.time()), "exp": int(time.time()) + 3600, "res_tenant": oci.TENANCY}
        self.tokens.append(jwt.encode(claims | {"jti": str(len(self.tokens))}, "k" * 32))
        self.keys[self.tokens[-1]] = key
        return self.tokens[-1]

    def key_of(self, key_id):
        self.authorize(key_id.removeprefix("ST$"))
        return self.keys[key_id.removeprefix("ST$")]

    async def handle(self, request):
        if request.path != "/v1/x509":
            return await super().handle(request)
        key = serialization.load_der_public_key(base64.b64decode((await request.json())["publicKey"]))
        return web.json_response({"token": self.grant(key)})


async def test_oci_uses_the_instance_principal_and_renews_its_token(start):
    name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATIONAL_UNIT_NAME, f"opc-tenant:{oci.TENANCY}")])
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2999, 1, 1)
    certificate = x509.CertificateBuilder(name, name, private_key().public_key(), 1, *dates)
    pem = certificate.sign(private_key(), hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    known = {"/identity/cert.pem": pem, "/identity/intermediate.pem": pem, "/identity/key.pem": private_pem()}
    async with start(PrincipalFake()) as cloud, documents(known | {"/instance/region": "iad"}) as url:
        failure = await cloud.discover()
        assert (failure.status, "no usable OCI credentials" in failure.message) == (401, True)
        cloud.fault = "expired token"
        findings = await cloud.discover(params={"imdsUrl": url, "federationEndpoint": f"{cloud.url}/v1/x509"})
    assert (placed(findings), cloud.refusals) == (249, 1)


async def test_oci_uses_a_resource_principal(start, monkeypatch, tmp_path):
    (tmp_path / "key.pem").write_text(private_pem())
    async with start(PrincipalFake()) as cloud:
        variables = {"VERSION": "2.2", "RPST": cloud.grant(private_key().public_key()), "REGION": "us-ashburn-1"}
        for name, value in (variables | {"PRIVATE_PEM": str(tmp_path / "key.pem")}).items():
            monkeypatch.setenv(f"OCI_RESOURCE_PRINCIPAL_{name}", value)
        assert placed(await cloud.discover()) == 249


def test_oci_knows_each_realms_address():
    from stages.discovery.providers.clouds.oci.signing import compute_url

    assert compute_url("iad") == compute_url("us-ashburn-1") == "https://iaas.us-ashburn-1.oraclecloud.com"
    assert compute_url("us-langley-1") == "https://iaas.us-langley-1.oraclegovcloud.com"


@pytest.mark.parametrize("source", ["IAM_TOKEN", "NEBIUS_IAM_TOKEN", "metadata"])
async def test_nebius_without_a_key(start, monkeypatch, source):
    cloud = nebius.Fake()
    cloud.credentials = lambda: None
    known = {"/instance-data/parent_id": "project-1"}
    if source == "metadata":
        known["/iam/sa/token/access_token"] = cloud.issue_token() + "\n"
    else:
        monkeypatch.setenv(source, cloud.issue_token())
    async with start(cloud), documents(known) as url:
        assert placed(await cloud.discover(params={"imdsUrl": url}, page_size=None)) == 249
    assert [size for _, _, size in cloud.pages] == [200, 200]


async def test_nebius_keeps_the_domain_of_an_instance_with_an_odd_path(start):
    async with start(nebius.Fake()) as cloud:
        cloud.instances[0].path = ("leaf-0", "fabric")
        findings = await cloud.discover()
    assert "has 2 parts" in findings.fabric.reasons["gpu000"]
    assert findings.domains.domains["gpu000"] == cloud.instances[0].domain


@pytest.mark.parametrize("vendor", [aws, gcp, oci, nebius])
async def test_a_closed_port_is_an_outage(start, vendor):
    async with start(vendor.Fake()) as cloud:
        failure = await cloud.discover(params={"endpoint": "http://127.0.0.1:9"})
    assert (failure.status, failure.transient, failure.retried) == (502, True, True)


@pytest.mark.parametrize("vendor", [oci, nebius])
async def test_a_bad_private_key_is_named_and_not_shown(start, vendor):
    cloud = vendor.Fake()
    credentials = cloud.credentials() | {"privateKey": "not a key at all"}
    cloud.credentials = lambda: credentials
    async with start(cloud):
        failure = await cloud.discover()
    assert (failure.status, "privateKey" in failure.message, "not a key" in failure.message) == (400, True, False)


@pytest.mark.parametrize("vendor", [aws, gcp, oci, nebius])
@pytest.mark.parametrize("region", ["", "host.example/", "../x"])
async def test_a_region_cannot_steer_a_request(start, vendor, region):
    async with start(vendor.Fake()) as cloud:
        failure = await cloud.discover(Inventory.of({"node": Identity("i-1", region)}))
    assert (failure.status, cloud.pages, cloud.tokens) == (400, [], [])


@pytest.mark.parametrize(
    ("name", "params", "credentials", "message"),
    [
        ("aws", {}, {}, "credentials.accessKeyId: is required"),
        ("aws", {}, {"accessKeyId": "AKID"}, "credentials.secretAccessKey: is required"),
        ("aws", {"trimTiers": 3}, None, "trimTiers: expected at most 2"),
        ("gcp", {"trimTiers": -1}, None, "trimTiers: expected at least 0"),
        ("gcp", {"imdsUrl": "http://localhost/$(id)"}, None, "imdsUrl: expected a URL"),
        ("oci", {"endpoint": "iaas"}, None, "endpoint is not a URL"),
        ("oci", {}, {"userId": "u"}, "credentials.tenancyId: is required"),
        ("nebius", {}, {"publicKeyId": "k"}, "or none"),
    ],
)
def test_bad_settings_are_refused_at_once(name, params, credentials, message):
    with pytest.raises(InputError, match=message):
        make_provider(name, params, credentials)


async def test_callers_cannot_choose_addresses_and_metrics_are_kept(start, serve):
    async with start(aws.Fake()) as ec2, start(gcp.Fake()) as compute, start(oci.Fake()) as hosts:
        server = await anyio.to_thread.run_sync(serve, {"providerParams": {"endpoint": hosts.url}})

        async def generate(cloud, **params):
            provider = {"name": cloud.provider, "params": params, "creds": cloud.credentials()}
            body = {"provider": provider, "engine": {"name": "slurm"}, "nodes": cloud.nodes()}
            return await anyio.to_thread.run_sync(server.generate, body)

        for cloud in (ec2, compute, hosts):
            for key in ("endpoint", "IMDSURL"):
                assert (await generate(cloud, **{key: ec2.url}))[0] == 403
        assert ec2.pages == ec2.tokens == []
        # The one configured endpoint now stands for all three.
        own = hosts.handle
        for cloud, handle in ((ec2, ec2.handle), (compute, compute.handle), (hosts, own)):
            hosts.handle = handle
            code, text = await generate(cloud)
            assert code == 200, text
            assert "SwitchName=no-topology Nodes=gpu007\n" in text
        assert "# switch.1.1=leaf-6\nSwitchName=switch.1.1 Nodes=gpu[150-174]\n" in text
        _, metrics = await anyio.to_thread.run_sync(server.call, "/metrics")
    for series in (
        'topograph_aws_api_latency_count{region="us-east-1",status="Success"} 7.0',
        'topograph_gcp_request_latency_count{method="ListInstances"} 2.0',
        'topograph_gcp_missing_physical_host_topology{instance_name="vm-gpu007"} 1.0',
        'topograph_oci_request_latency_count{method="GetComputeHost",status="Success"} 25.0',
        'topograph_oci_missing_host_data{data="localBlock",node_name="gpu007"} 1.0',
    ):
        assert series in metrics
