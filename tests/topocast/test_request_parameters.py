"""Every parameter of every provider and engine is marked or listed as open, and a request is held to that."""

from pathlib import Path

import pytest
from msgspec import inspect

from pipeline.clients import Clients
from pipeline.errors import InputError
from pipeline.formats.marks import CHOOSES_DATA, CONFIG_ONLY, ENDPOINT, READS_LABELS, WRITES_LABELS, marked
from pipeline.formats.params import convert
from pipeline.state.store import StateStore
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from tests.support.program import ROOT
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.service.requests.validator import RequestValidator

# The parameters that any request may set to anything.
OPEN = """
accelerator.computeDomainCliques accelerator.source adapters api_error blockName.format blockName.nodeNameRegexp
blockSizes cleanup clusterDefault configUpdateMode description errorMessage excludeDevices excludeSwitches
generateResponseCode groups ibnetdiscoverFileName includeDevices includeSwitches interfaceRegex interfaces
labelsFrom levels lldpFileName minReconfigureInterval missingNodes modelFileName name namespace nodeNameMap nodes
nvlinkMachineTypes onMissingLabel padTiers partition path pins plugin podSelector.matchExpressions.key
podSelector.matchExpressions.operator podSelector.matchExpressions.values podSelector.matchLabels pool preset railID
reconfigure requireReady root scanTimeout serviceAccountKeysSecret slurmVersion stableBlocks testcaseName timeout
topology topologyConfigPath topologyConfigmapName topologyResponseCode trimTiers useDynamicNodes
workloadIdentityFederation
"""
API = {"request": {"url": "https://127.0.0.1:9/hosts"}}
BMC = {"parsing": {"fields": {"acceleratorDomain": "/bmc/password"}}}


def key_paths(shape, prefix=""):
    for field in getattr(shape, "fields", ()):
        yield from [*key_paths(field.type, f"{prefix}{field.encode_name}.")] or [prefix + field.encode_name]
    inner = [getattr(shape, part) for part in ("type", "item_type", "value_type") if hasattr(shape, part)]
    for part in (*inner, *getattr(shape, "types", ())):
        yield from key_paths(part, prefix)


def paths_of(kind):
    return [*key_paths(inspect.type_info(kind.params_type()))]


def within(path, kind, *marks):
    sections = [section for mark in marks for section in marked(kind.params_type(), mark)]
    return any(f"{path}.".startswith(f"{section}.") for section in sections)


def nested(path, value):
    first, _, rest = path.partition(".")
    return {first: nested(rest, value) if rest else value}


def refusal(name, params, configured=None, *, credentials=None, creds=None):
    """The message of the 403 that the request gets, if it gets one. Nothing is run."""
    settings = convert({"providerParams": configured, "engine": "graph"}, Settings)
    validator = RequestValidator(Config(settings, Path("c.yaml"), credentials), Clients(), StateStore(), None)
    request = convert({"provider": {"name": name, "params": params, "creds": creds}}, Request)
    try:
        validator.wire(request.completed(settings))
    except InputError as error:
        return str(error) if error.status == 403 else ""
    return ""


def test_every_parameter_is_marked_or_listed_as_open():
    marks = CONFIG_ONLY, ENDPOINT, CHOOSES_DATA, READS_LABELS, WRITES_LABELS
    kinds = [registry.load(name) for registry in (PROVIDERS, ENGINES) for name in registry._built_in]
    paths = {path for kind in kinds for path in paths_of(kind) if not within(path, kind, *marks)}
    assert {path.removeprefix("topologies.") for path in paths} == set(OPEN.split()), (
        "give a new parameter one of the marks in pipeline/formats/marks.py, or add it to OPEN if none fits"
    )


@pytest.mark.parametrize("name", PROVIDERS._built_in)
def test_a_request_is_held_to_each_parameters_mark(name):
    kind, lent, own = PROVIDERS.load(name), {"token": "of-the-operator"}, {"token": "of-the-caller"}
    for path in paths_of(kind):
        configured = nested(path, "the-configs")
        assert not refusal(name, configured, configured, credentials=lent), path
        if within(path, kind, READS_LABELS):
            continue
        # Null would put the default in place of the config's value.
        for asked in (nested(path, "other"), nested(path.upper(), "other"), nested(path, None)):
            is_kept, is_lent = within(path, kind, CONFIG_ONLY), within(path, kind, ENDPOINT, CHOOSES_DATA)
            assert bool(refusal(name, asked, configured, credentials=lent)) == (is_kept or is_lent), path
            assert bool(refusal(name, asked, configured, credentials=lent, creds=own)) == is_kept, path


def test_the_configs_api_is_not_lent_even_where_it_has_no_credentials_file():
    own, elsewhere = {"token": "of-the-caller"}, {"request": {"url": "https://127.0.0.1:9/other"}}
    assert "provider.params.parsing" in refusal("http", BMC, API)
    assert not refusal("http", BMC, API, creds=own)
    assert not refusal("http", BMC | elsewhere, API)
    for keyed in ({"headers": {"X-Api-Key": "k"}}, {"query": {"token": "k"}}, {"url": "https://127.0.0.1:9/?key=k"}):
        assert "holds keys" in refusal("http", BMC, {"request": API["request"] | keyed}, creds=own)


def test_topographs_requests_may_spell_out_its_defaults_and_name_a_project():
    pods = {"gpuOperatorNamespace": "gpu-operator", "devicePluginDaemonSet": "nvidia-device-plugin-daemonset"}
    assert not refusal("infiniband-k8s", {"accelerator": {"source": "nvidia-smi", "nvidiaSmi": pods}})
    assert refusal("infiniband-k8s", {"accelerator": {"nvidiaSmi": pods | {"gpuOperatorNamespace": "kube-system"}}})
    assert not refusal("gcp", {"project_id": "mine"})


def test_no_provider_logs_in_unknown_to_the_rule_on_logins():
    folder = ROOT / "stages/discovery/providers"
    users = {str(path.relative_to(folder)) for path in folder.rglob("*.py") if "clients.pdsh" in path.read_text()}
    assert users == {
        "clouds/hosts.py",
        "clouds/oci_imds.py",
        "fabrics/infiniband/bm.py",
        "fabrics/lldp/bm.py",
        "nvlink/smi.py",
    }, "add the provider that logs in to LOGS_IN in topocast/service/requests/logins.py, and its file here"
