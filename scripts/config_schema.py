"""Writes config/config.schema.json from the structs that read a config. With `-`, prints it instead.

msgspec's own generator cannot render a `Duration` default, and does not know that a name selects a params struct.
"""

import json
import sys
from pathlib import Path
from typing import Any

from msgspec import NODEFAULT, inspect

from pipeline.formats.duration import Duration, format_duration
from pipeline.runtime.pool_limit import PoolParams
from pipeline.runtime.registry import Registry
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from topocast.config.settings import Settings

Schema = dict[str, Any]

_DURATION = {"type": "string", "pattern": "^(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h|d))+)$"}
_TYPES = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
    inspect.ListType: "array",
    inspect.VarTupleType: "array",
    inspect.DictType: "object",
}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum", "pattern": "pattern"}
_LENGTHS = {"string": "Length", "array": "Items", "object": "Properties"}


def describe(info: Any) -> Schema:
    match info:
        case inspect.AnyType():
            return {}
        case inspect.Metadata():
            return describe(info.type) | (info.extra_json_schema or {})
        case inspect.CustomType() if info.cls is Duration:
            return {"$ref": "#/$defs/duration"}
        case inspect.LiteralType():
            return {"enum": list(info.values)}
        case inspect.UnionType():
            return {"anyOf": [describe(option) for option in info.types]}
        case inspect.StructType():
            return _struct(info)
    kind = _TYPES[type(info)]
    limits = _BOUNDS | {f"{end}_length": end + _LENGTHS.get(kind, "") for end in ("min", "max")}
    schema: Schema = {"type": kind}
    schema |= {key: value for name, key in limits.items() if (value := getattr(info, name, None)) is not None}
    if kind == "array":
        schema["items"] = describe(info.item_type)
    if kind == "object" and (values := describe(info.value_type)):
        schema["additionalProperties"] = values
    return schema


def _struct(info: inspect.StructType) -> Schema:
    properties = {}
    for field in info.fields:
        properties[field.encode_name] = schema = describe(field.type)
        if isinstance(field.default, Duration):
            schema["default"] = format_duration(field.default)
        elif field.default not in (NODEFAULT, "") and isinstance(field.default, str | int | float):
            schema["default"] = field.default
    required = [field.encode_name for field in info.fields if field.required]
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | ({"required": required} if required else {})


def _choose(schema: Schema, registry: Registry[Any], name_key: str, params_key: str, *, whole: bool) -> None:
    """Make the value of `name_key` select the shape of `params_key`. Defaults need not be `whole`."""
    # Plugins add names, so the known ones are offered and not enforced.
    schema["properties"][name_key]["examples"] = registry.names()
    for name in registry.names():
        shape = {"$ref": f"#/$defs/{registry.kind}.{name}"}
        then: Schema = {"properties": {params_key: shape}}
        if whole and (required := _params(registry, name).get("required")):
            then = {"properties": {params_key: shape | {"required": required}}, "required": [params_key]}
        chosen = {"properties": {name_key: {"const": name}}, "required": [name_key]}
        schema.setdefault("allOf", []).append({"if": chosen, "then": then})


def _params(registry: Registry[Any], name: str) -> Schema:
    schema = describe(inspect.type_info(registry.load(name).params_type()))
    if registry is ENGINES:
        schema["properties"] |= describe(inspect.type_info(PoolParams))["properties"]
    return schema


def config_schema() -> Schema:
    schema = describe(inspect.type_info(Settings))
    keys = schema["properties"]
    _choose(schema, PROVIDERS, "provider", "providerParams", whole=False)
    _choose(schema, ENGINES, "engine", "engineParams", whole=False)
    _choose(keys["provider"]["anyOf"][1], PROVIDERS, "name", "params", whole=False)
    _choose(keys["providers"]["items"], PROVIDERS, "name", "params", whole=True)
    _choose(keys["sources"]["anyOf"][0]["items"], SOURCES, "kind", "params", whole=True)
    _choose(keys["sinks"]["items"], ENGINES, "engine", "params", whole=True)
    registries: list[Registry[Any]] = [PROVIDERS, SOURCES, ENGINES]
    definitions = {
        f"{registry.kind}.{name}": {key: value for key, value in _params(registry, name).items() if key != "required"}
        for registry in registries
        for name in registry.names()
    }
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "topocast config"}
    return head | schema | {"$defs": {"duration": _DURATION} | definitions}


def _render(value: Any, indent: str = "") -> str:
    """JSON with every short part on one line, which keeps the file and its diffs readable."""
    flat = json.dumps(value)
    if len(indent + flat) <= 200 or not isinstance(value, dict | list):
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        parts = [f"{inner}{json.dumps(key)}: {_render(item, inner)}" for key, item in value.items()]
    else:
        parts = [inner + _render(item, inner) for item in value]
    return f"{flat[0]}\n" + ",\n".join(parts) + f"\n{indent}{flat[-1]}"


if __name__ == "__main__":
    text = _render(config_schema()) + "\n"
    if sys.argv[1:] == ["-"]:
        sys.stdout.write(text)
    else:
        (Path(__file__).parents[1] / "config/config.schema.json").write_text(text)
