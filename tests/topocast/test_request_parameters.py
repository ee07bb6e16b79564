"""Every parameter of every provider and engine has a class, and the validator holds a request to it."""

from pathlib import Path

import pytest
from msgspec import inspect

from pipeline.clients import Clients
from pipeline.errors import InputError
from pipeline.formats.params import convert
from pipeline.state.store import StateStore
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from tests.support.program import ROOT
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.service.requests.parameters import ENGINE_PARAMS, PROVIDER_PARAMS, Classes
from topocast.service.requests.validator import RequestValidator

COMPONENTS = [
    pytest.param(registry, table, name, id=f"{registry.kind}-{name}")
    for registry, table in ((PROVIDERS, PROVIDER_PARAMS), (ENGINES, ENGINE_PARAMS))
    for name in sorted({*registry._built_in, *table})
]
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


def within(path, sections):
    return any(f"{path}.".startswith(f"{section}.") for section in sections.split())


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


@pytest.mark.parametrize(("registry", "table", "name"), COMPONENTS)
def test_every_parameter_has_one_class(registry, table, name):
    kind, classes = registry.load(name), table.get(name, Classes())
    paths, callers = paths_of(kind), classes.caller.split()
    counts = {
        path: (path in callers) + within(path, classes.credentials) + within(path, classes.operator) for path in paths
    }
    unclassed = " ".join(path for path, count in counts.items() if not count)
    assert not unclassed, (
        f'In topocast/service/requests/parameters.py, add "{unclassed}" to {registry.kind.upper()}_PARAMS["{name}"]: '
        "under `credentials` if it chooses what is fetched or extracted, or from where; under `operator` if it chooses "
        "a program, where one runs, or what the process's own identity is used for; else under `caller`"
    )
    assert [path for path, count in counts.items() if count > 1] == []
    listed = f"{classes.caller} {classes.credentials} {classes.operator}".split()
    assert [key for key in listed if not any(within(path, key) for path in paths)] == [], "no such parameters"
    assert set(getattr(kind, "endpoint_params", ())) <= set(classes.credentials.split())
    assert set(getattr(kind, "operator_params", ())) <= set(classes.operator.split())


@pytest.mark.parametrize("name", PROVIDER_PARAMS)
def test_a_request_is_held_to_each_parameters_class(name):
    classes, lent, own = PROVIDER_PARAMS[name], {"token": "of-the-operator"}, {"token": "of-the-caller"}
    for path in paths_of(PROVIDERS.load(name)):
        configured = nested(path, "the-configs")
        assert not refusal(name, configured, configured, credentials=lent), path
        # Null would put the default in place of the config's value.
        for asked in (nested(path, "other"), nested(path.upper(), "other"), nested(path, None)):
            assert bool(refusal(name, asked, configured, credentials=lent)) == (not within(path, classes.caller)), path
            assert bool(refusal(name, asked, configured, credentials=lent, creds=own)) == within(
                path, classes.operator
            ), path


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
