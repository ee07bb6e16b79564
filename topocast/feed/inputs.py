"""A command's INPUT, as the request that reads it."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.access import FileAccess
from pipeline.clients.files import name_of, read_argument
from pipeline.errors import InputError
from pipeline.formats.documents import load_document
from pipeline.formats.params import convert
from pipeline.telemetry.logs import log
from stages.discovery.inventory.fixed import NodeGroup
from topocast.config.loading import blamed_on
from topocast.feed.input_kinds import Kind, kind_of
from topocast.feed.node_lists import listed_nodes
from topocast.feed.request import ProviderRequest, Request

MAX_INPUT_BYTES = 256 << 20

# The provider of each kind of file, and its parameter that names the file.
_PROVIDERS: dict[Kind, tuple[str, str]] = {
    "model": ("test", "modelFileName"),
    "capture": ("infiniband-file", "path"),
    "topology": ("topology-file", "path"),
    "aws": ("aws-file", "path"),
    "lldp": ("lldp-sim", "lldpFileName"),
}


class InputOptions(Struct, frozen=True):
    """What `--nodes` and `--node-name-map` say."""

    nodes: list[str] | None = None
    # The file's content by its name, or nothing.
    name_map: dict[str, bytes] = {}

    @classmethod
    def read(cls, nodes: str | None, name_map: str | None) -> "InputOptions":
        listed = None if nodes is None else listed_nodes(nodes)
        if name_map is None:
            return cls(listed)
        # Importing it compiles the patterns of captures, which most inputs do not need.
        from stages.discovery.providers.fabrics.infiniband.name_map import MAX_NAME_MAP_BYTES

        with blamed_on("--node-name-map"):
            return cls(listed, {name_of(Path(name_map)): read_argument(Path(name_map), MAX_NAME_MAP_BYTES)})

    def warn_if_unused(self, *inputs: "Input") -> None:
        if self.name_map and not any(one.takes_name_map for one in inputs):
            log.warning("--node-name-map has no effect: it names InfiniBand devices, and the input has no GUIDs")


class Input(Struct, frozen=True):
    name: str
    kind: Kind
    data: bytes
    options: InputOptions
    # Unless the input is one itself, a request that has no engine yet. A snapshot needs no provider either.
    request: Request
    files: FileAccess

    @property
    def takes_name_map(self) -> bool:
        provider = self.request.provider.name
        return provider.startswith("infiniband-") or provider == "ufm"


def read_input(argument: str, options: InputOptions) -> Input:
    name, data = name_of(Path(argument)), read_argument(Path(argument), MAX_INPUT_BYTES)
    kind, folder = kind_of(data, name), Path()
    if kind == "request":
        if options.nodes is not None:
            raise InputError(f"{name} is a request, so --nodes does not apply; list the nodes in the request")
        request, folder = _request(data, name), Path(name).parent
    elif kind == "snapshot":
        request = Request()
    else:
        (provider, parameter), prefix = _PROVIDERS[kind], "i-" if kind == "model" else ""
        groups = [NodeGroup("local", {prefix + host: host for host in options.nodes})] if options.nodes else []
        request = Request(ProviderRequest(provider, params={parameter: name}), nodes=groups)
    source = Input(name, kind, data, options, request, FileAccess(folder, {name: data, **options.name_map}))
    if options.name_map and source.takes_name_map:
        params = {key: value for key, value in (request.provider.params or {}).items() if key.lower() != "nodenamemap"}
        params["nodeNameMap"] = min(options.name_map)
        return replace(source, request=replace(request, provider=replace(request.provider, params=params)))
    return source


def _request(data: bytes, name: str) -> Request:
    unknown: list[str] = []
    document = load_document(data, name)
    with blamed_on(name):
        request = convert(document, Request, unknown=unknown, secret=True)
    for warning in unknown:
        log.warning(f"{name}: {warning}")
    return request
