"""Which labels of Nodes a request may read and write, whoever sends it. RBAC cannot tell one label from another."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Meta

from pipeline.errors import InputError
from pipeline.formats.marks import READS_LABELS, WRITES_LABELS, marked
from pipeline.text import quoted
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.service.requests.parameters import value_at

# A component's parameter type, and the parameters that it is given.
_Given = tuple[type, Mapping[str, Any] | None]


def check_labels_of(request: Request, settings: Settings) -> None:
    """The request has been completed and wired, so its parameters are well formed."""
    engine = ENGINES.load(request.engine.name).params_type()
    asked: dict[str, _Given] = {"engine": (engine, request.engine.params)}
    configured: list[_Given] = [(engine, settings.engine_params)]
    if name := request.provider.name:
        provider = PROVIDERS.load(name).params_type()
        asked["provider"] = provider, request.provider.params
        configured.append((provider, settings.params_for(name)))
    for where, given in asked.items():
        for path, key in _keys(given, WRITES_LABELS):
            if not _is_writable(key, [*configured, *_components(settings)]):
                raise _refused(f"{where}.params.{path}", f"write the label {quoted(key)}", "a sink or in engineParams")
        for path, key in _keys(given, READS_LABELS):
            if not _is_readable(key, [*configured, *_components(settings)], settings):
                raise _refused(f"{where}.params.{path}", f"read the label {quoted(key)}", f"{where}Params")


def _refused(path: str, what: str, place: str) -> InputError:
    return InputError(f"{path}: a request may not {what} unless the config names it; set it in {place}", status=403)


def _is_writable(key: str, configured: list[_Given]) -> bool:
    from stages.sink.kubernetes.labels.keys import is_topology_key

    return is_topology_key(key) or _is_named(key, configured, WRITES_LABELS)


def _is_readable(key: str, configured: list[_Given], settings: Settings) -> bool:
    from stages.discovery.providers.kubernetes.labels import PRESET_LABELS

    selectors = [one.node_selector for one in settings.providers] + [one.node_selector for one in settings.overrides]
    return (
        key in PRESET_LABELS
        or _is_writable(key, configured)
        or _is_named(key, configured, READS_LABELS)
        or any(key in selector for selector in selectors)
    )


def _is_named(key: str, configured: list[_Given], mark: Meta) -> bool:
    return any(key == named for given in configured for _, named in _keys(given, mark))


def _components(settings: Settings) -> Iterator[_Given]:
    yield from ((PROVIDERS.load(one.name).params_type(), one.params) for one in settings.provider_entries)
    yield from ((ENGINES.load(one.engine).params_type(), one.params) for one in settings.sinks)
    yield from ((SOURCES.load(one.kind).params_type(), one.params) for one in settings.sources or ())


def _keys(given: _Given, mark: Meta) -> Iterator[tuple[str, str]]:
    shape, params = given
    for path in marked(shape, mark):
        value = value_at(params or {}, path)
        for key in value if isinstance(value, dict | list) else [value]:
            if key not in (None, ""):
                yield path, str(key).strip()
