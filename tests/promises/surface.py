"""The public surface, as one fact a line. `python tests/promises/surface.py` adds the new ones to `surface.txt`."""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from pydantic import BaseModel, create_model
from starlette.routing import Route

from hery_pipelines import Export, Resource
from hery_pipelines.admin import create_app
from hery_pipelines.cli import main
from hery_pipelines.cli.exit_codes import ExitCode
from hery_pipelines.orchestration import build_definitions, instance, tags
from hery_pipelines.settings import Settings

PROMISED = Path(__file__).with_name("surface.txt")
MODULES = ("hery_pipelines", "hery_pipelines.admin", "hery_pipelines.formats", "hery_pipelines.orchestration")
LINKED_PAGES = ("/", "/resources/{name}", "/imports/{id}")

_table = sa.Table("things", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True))
_things = Resource(_table, create_model("Thing", id=(int, ...)), key="id")


def of_signature(name, function):
    """A new optional parameter at the end only adds lines. A new required one changes the first."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    parameters = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name} requires ({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for place, each in enumerate(parameters, 1):
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} in place {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}=" + ("" if each.default is each.empty else repr(each.default))


def of_shape(name, schema, definitions):
    """What a JSON schema allows, each alternative on a line."""
    schema = schema | definitions.get(schema.get("$ref", "").rpartition("/")[2], {})
    for each in schema.get("anyOf", ()):
        yield from of_shape(name, each, definitions)
    for field, each in schema.get("properties", {}).items():
        yield from of_shape(f"{name}.{field}", each, definitions)
    if "items" in schema:
        yield from of_shape(f"{name}[]", schema["items"], definitions)
    yield from (f"{name} may be {json.dumps(each)}" for each in schema.get("enum", ()))
    if "type" in schema and "enum" not in schema:
        yield f"{name} may be {schema['type']}"
    if schema.get("default") is not None:
        yield f"{name} defaults to {json.dumps(schema['default'])}"


def of_class(name, cls):
    yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:] if base.__name__ in ("HeryError", "dict"))
    if issubclass(cls, BaseModel) and not issubclass(cls, dg.ConfigurableResource):
        schema = cls.model_json_schema()
        yield from of_shape(name, schema, schema.get("$defs", {}))
    else:
        fields = [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        members = [*fields, *inspect.get_annotations(cls), *vars(cls)]
        yield from (f"{name} has {each}" for each in members if not each.startswith(("_", "model_", "yield_for_")))
    if inspect.isfunction(vars(cls).get("__init__")) and not getattr(cls, "_is_protocol", False):
        yield from of_signature(name, cls.__init__)
    for method in ("consume", "rows"):
        if inspect.isfunction(vars(cls).get(method)):
            yield from of_signature(f"{name}.{method}", vars(cls)[method])


def of_python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__} has {name}"
            if inspect.isfunction(value := getattr(module, name)):
                yield from of_signature(name, value)
            elif inspect.isclass(value):
                yield from of_class(name, value)


def of_command(name, command):
    parameters = [each.to_info_dict() for each in command.params]
    yield f"{name} requires ({', '.join(each['name'] for each in parameters if each['required'])})"
    for place, each in enumerate((each for each in parameters if each["param_type_name"] == "argument"), 1):
        yield f"{name} takes {each['name']} in place {place}"
    for each in (each for each in parameters if each["param_type_name"] == "option"):
        takes = "" if each["is_flag"] else " VALUE..." if each["multiple"] else " VALUE"
        default = f", by default {each['default']}" if takes and isinstance(each["default"], str | int) else ""
        yield from (f"{name} {flag}{takes}{default}" for flag in (*each["opts"], *each["secondary_opts"]))
        yield from (f"{name} {each['opts'][0]} {choice}" for choice in each["type"].get("choices", ()))


def of_deployment():
    for name, command in main.commands.items():
        yield from of_command(f"hery {name}", command)
    yield from (f"hery exits with {each.value} for {each.name}" for each in ExitCode)
    yield from (f"setting {each.alias}, by default {each.default}" for each in Settings.model_fields.values())
    for route in create_app([]).routes:
        # The others serve only the pages that ship with them.
        if isinstance(route, Route) and (route.path.startswith("/api/") or route.path in LINKED_PAGES):
            yield from (f"route {method} {route.path}" for method in route.methods - {"HEAD"})


def of_dagster():
    definitions = build_definitions([_things, Export("report", _things, schedule="0 6 * * 1")])
    for job in definitions.jobs:
        for node in job.nodes:
            config = getattr(node.definition.config_schema.config_type, "fields", ())
            yield f"job {job.name} has the op {node.name}"
            yield from (f"job {job.name} takes ops.{node.name}.config.{name}" for name in config)
    yield from (f"check {key.to_user_string()}" for each in definitions.asset_checks for key in each.check_keys)
    for asset in definitions.assets:
        if isinstance(asset, dg.AssetSpec):
            yield f"asset {asset.key.to_user_string()}"
            continue
        config = asset.op.config_schema.config_type.fields
        yield from (f"asset {asset.key.to_user_string()} takes ops.{asset.op.name}.config.{name}" for name in config)
    yield from (f"sensor {each.name}" for each in definitions.sensors)
    yield from (f"schedule {each.name}" for each in definitions.schedules)
    yield from (f"resource {name}" for name in definitions.resources)
    # `hery init` copies these names into a project's own files.
    yield f"code location {instance.LOCATION}"
    for name, value in vars(instance).items():
        if hasattr(value, "from_config_value") and value.__module__ == instance.__name__:
            yield f"dagster.yaml may name {instance.__name__}.{name}"
    yield from (f"tag {each}" for each in vars(tags).values() if isinstance(each, str) and each.startswith("hery/"))


def surface():
    return {*of_python(), *of_deployment(), *of_dagster()}


def promised():
    return set(PROMISED.read_text("utf-8").splitlines())


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())), "utf-8")
