"""A command's INPUT: a request, a model or a capture, told apart by content."""

import os
import re
import sys
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pipeline.clients.access import FileAccess
from pipeline.errors import InputError
from pipeline.model.hostlist import expand
from pipeline.reading.documents import load_document
from pipeline.reading.encoding import decode_text, encoding_of
from pipeline.reading.params import convert
from pipeline.telemetry.logs import log
from stages.discovery.inventory.fixed import NodeGroup
from topocast.config.loading import blamed_on
from topocast.feed.request import ProviderRequest, Request

MAX_INPUT_BYTES = 256 << 20
_SNIFFED_BYTES = 1 << 18

_MODEL = re.compile(r"^(?:switches|blocks) *:", re.MULTILINE | re.IGNORECASE).search
_DOCUMENT = re.compile(r"\A\s*\{|^(?:provider|engine|nodes) *:", re.MULTILINE | re.IGNORECASE).search
# Whole lines of ibnetdiscover's, bare or after a prefix such as pdsh's: a record, and the forms of -p and -l.
_RECORD = re.compile(
    r"^[^#\n]{0,300}?\b(?:(?:Switch|Ca|Rt)\s+\d+\s+.[SHR]-[0-9a-fA-F]{16}|(?:CA|SW|RT)\s+\d+\s+\d+\s+0x[0-9a-fA-F]{16}"
    r"|(?:Switch|Ca|Router)\s*: 0x[0-9a-fA-F]{16} ports)",
    re.MULTILINE,
).search
# All that there may be of a run that failed or was cut off.
_TRACE = re.compile(r"# Topology file:|vendid=0x|ibwarn:|iberror:|DR path |.[SHR]-[0-9a-fA-F]{16}.\[").search


class Input(Struct, frozen=True):
    name: str
    kind: Literal["request", "model", "capture"]
    # For a model or capture, a request that has no engine yet.
    request: Request
    files: FileAccess


def read_input(argument: str, nodes: str | None = None) -> Input:
    """`nodes` is a host list that limits a model or capture."""
    return input_from(argument, *read_argument(argument), nodes)


def input_from(argument: str, name: str, data: bytes, nodes: str | None) -> Input:
    kind = _kind_of(data, name)
    if kind == "request":
        if nodes is not None:
            raise InputError(f"{name} is a request, so --nodes does not apply; list the nodes in the request")
        return Input(name, kind, _request(data, name), FileAccess(Path(argument).parent))
    if kind == "model":
        provider, prefix = ProviderRequest("test", params={"modelFileName": name}), "i-"
    else:
        provider, prefix = ProviderRequest("infiniband-file", params={"path": name}), ""
    groups = [] if nodes is None else [NodeGroup("local", {prefix + host: host for host in listed_nodes(nodes)})]
    return Input(name, kind, Request(provider, nodes=groups), FileAccess(Path(), {name: data}))


def listed_nodes(nodes: str) -> list[str]:
    """The names in a host list, or in the file of them that it names. No host's name has a slash."""
    with blamed_on("--nodes"):
        if nodes.startswith("@") or ("/" in nodes and "\n" not in nodes):
            name, data = read_argument(nodes.removeprefix("@"))
            nodes = decode_text(data, name)
        if names := expand(re.sub("#.*|^---$", "", nodes.removeprefix("\ufeff"), flags=re.MULTILINE)):
            return names
        raise InputError("the host list is empty")


def read_argument(argument: str) -> tuple[str, bytes]:
    """Unlike a file that a config names, this may be a pipe."""
    name = "standard input" if argument == "-" else argument
    try:
        with sys.stdin.buffer if argument == "-" else Path(argument).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_INPUT_BYTES
            data = b"" if too_large else file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    if too_large or len(data) > MAX_INPUT_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    return name, data


def _kind_of(data: bytes, name: str) -> Literal["request", "model", "capture"]:
    head = data[:_SNIFFED_BYTES].decode(encoding_of(data), "replace").replace("\r", "\n")
    if _RECORD(head):
        return "capture"
    if _MODEL(head):
        return "model"
    if not _DOCUMENT(head) and _TRACE(head):
        return "capture"
    unknown = f"{name} is not a request, a model or ibnetdiscover output"
    try:
        document = load_document(data, name)
    except InputError as error:
        if _DOCUMENT(head):
            raise
        raise InputError(f"{unknown}; read as YAML, {error}") from error
    if document is None:
        raise InputError(f"{name} is empty")
    keys = {key.lower() for key in document} if isinstance(document, dict) else set()
    if keys & {"switches", "blocks"}:
        return "model"
    if keys & {"sinks", "sources", "http", "requestaggregationdelay"}:
        raise InputError(f"{name} is a config; give it with -c to topocast serve, plan or show")
    if "revision" in keys:
        raise InputError(f"{name} is a saved snapshot, which only show and diff read")
    if keys & {"provider", "engine", "nodes"}:
        return "request"
    raise InputError(unknown)


def _request(data: bytes, name: str) -> Request:
    unknown: list[str] = []
    document = load_document(data, name)
    with blamed_on(name):
        request = convert(document, Request, unknown=unknown, secret=True)
    for warning in unknown:
        log.warning(f"{name}: {warning}")
    return request
