"""`topocast nodes`: a model's hosts as Node manifests for KWOK, which keeps them Ready with no machine behind them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from pipeline.clients.access import FileAccess
from pipeline.clients.files import name_of, read_argument
from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.errors import InputError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES
from pipeline.model.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION
from pipeline.telemetry.logs import log
from pipeline.text import quoted, some
from stages.discovery.providers.files.model.format import EMBEDDED_MODELS, HostGroup, parse_model
from topocast.cli.common import reported_errors

_MANIFEST = """\
---
apiVersion: v1
kind: Node
metadata:
  name: "{name}"
  labels:
{labels}
  annotations:
{annotations}
spec:
  taints:
    - {{key: kwok.x-k8s.io/node, value: fake, effect: NoSchedule}}
status:
  capacity: {resources}
  allocatable: {resources}
"""
# The name is also the value of the hostname label.
_MAX_NAME = 63


@click.command("nodes")
@click.argument("model")
@click.option("--gpus", type=click.IntRange(0, 1024), default=8, show_default=True, help="The GPUs of each Node.")
def command(model: str, gpus: int) -> None:
    """Print KWOK Node manifests for MODEL: a file, the name of an embedded model, or - for standard input."""
    with reported_errors():
        found = FileAccess(Path()).input(model, embedded=EMBEDDED_MODELS).path
        path = found if found and found.parent == EMBEDDED_MODELS else Path(model)
        groups = parse_model(read_argument(path, MAX_DOCUMENT_BYTES), name := name_of(path))
        try:
            text = _manifests(groups, gpus)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    click.echo(text, nl=False)


def _manifests(groups: Sequence[HostGroup], gpus: int) -> str:
    names = _node_names([host for group in groups for host in group.hosts])
    resources = json.dumps({"cpu": "96", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": str(gpus)})
    manifests = []
    for index, group in enumerate(groups):
        check_labels(dict(group.labels), f"blocks[{index}].labels")
        for key in group.annotations:
            check_label_key(key, f"blocks[{index}].annotations")
        for host in group.hosts:
            labels = {
                "kubernetes.io/os": "linux",
                "type": "kwok",
                **group.labels,
                "kubernetes.io/hostname": names[host],
            }
            identity = {INSTANCE_ANNOTATION: host, REGION_ANNOTATION: group.region}
            annotations = {**group.annotations, "kwok.x-k8s.io/node": "fake", **identity}
            manifests.append(
                _MANIFEST.format(
                    name=names[host], labels=_entries(labels), annotations=_entries(annotations), resources=resources
                )
            )
    return "".join(manifests)


def _entries(values: Mapping[str, str]) -> str:
    # Everything is quoted, since readers of YAML disagree on which bare words are numbers or booleans.
    return "\n".join(f'    "{key}": "{_escaped(value)}"' for key, value in sorted(values.items()))


def _escaped(text: str) -> str:
    return re.sub(r"[^ !#-\[\]-~]", lambda found: f"\\U{ord(found[0]):08x}", text)


def _node_names(hosts: Sequence[str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for host in hosts:
        parts = (re.sub("[^a-z0-9]", "-", part).strip("-") for part in host.lower().split("."))
        name = ".".join(filter(None, parts))
        if not 0 < len(name) <= _MAX_NAME:
            raise InputError(f"the host {quoted(host)} gives no Node name of 1 to {_MAX_NAME} characters; rename it")
        if owners.setdefault(name, host) != host:
            raise InputError(
                f"the hosts {quoted(owners[name])} and {quoted(host)} both give the Node {name}; rename one"
            )
    if renamed := [host for name, host in owners.items() if name != host]:
        log.warning(f"Kubernetes refuses the names {some(renamed)}, so they were changed; set inventory: kubernetes")
    return {host: name for name, host in owners.items()}
