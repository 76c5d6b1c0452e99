"""Makes command-line flags from the options' models, and reads them back."""

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import click
from pydantic import BaseModel

from hery_pipelines.errors import OptionsError
from hery_pipelines.option_shapes import Option, options_of

F = TypeVar("F", bound=Callable[..., Any])
Model = TypeVar("Model", bound=BaseModel)

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_METAVARS = {"limit": "COUNT|SHARE", "mapping": "NAME=VALUE"}
_TABLE_FORMS = {"value_map": "FIELD:TEXT=VALUE", "cell_edits": "ROW:FIELD=TEXT"}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def option_flags(model: type[BaseModel], without: Collection[str] = ()) -> Callable[[F], F]:
    """Returns a decorator that gives a command a flag for each option of the model."""

    def decorate(command: F) -> F:
        for option in reversed(options_of(model)):
            if option.name not in without:
                command = _as_flag(option)(command)
        return command

    return decorate


def _as_flag(option: Option) -> Callable[[F], F]:
    flag = _flag(option.name)
    if option.shape == "flag":
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=option.description)
    repeated = option.shape in ("list", "numbers", "mapping", "table")
    plain_type = int if option.shape in ("number", "numbers") else str
    return click.option(
        flag,
        type=click.Choice(option.choices) if option.choices else plain_type,
        multiple=repeated,
        metavar=_TABLE_FORMS.get(option.name) or _METAVARS.get(option.shape),
        help=f"{option.description} Give it once for each." if repeated else option.description,
    )


def parse_flags(model: type[Model], flags: Mapping[str, Any]) -> Model:
    """Returns the model, built from the flags that were given."""
    values: dict[str, Any] = {}
    for name, shape, *_ in options_of(model):
        if (value := flags.get(name)) not in (None, ()):
            if shape == "mapping":  # A header may hold an equals sign; a field's name never does.
                value = parse_pairs(name, value, split_at_last=name == "column_map")
            elif shape == "table":
                value = _parse_table(name, value)
            values[name] = value
    return model(**values)


def parse_pairs(name: str, words: Iterable[str], split_at_last: bool = False) -> dict[str, str]:
    parts = [word.rpartition("=") if split_at_last else word.partition("=") for word in words]
    if not all(key and sign for key, sign, _ in parts):
        raise OptionsError(f"{_flag(name)} takes NAME=VALUE.")
    values = {key: value for key, _, value in parts}
    if repeated := next((key for key, _, value in parts if value != values[key]), None):
        raise OptionsError(f'{_flag(name)} takes one value for "{repeated}", and was given several.')
    return values


def _parse_table(name: str, words: Iterable[str]) -> dict[str, dict[str, str]]:
    table: dict[str, dict[str, str]] = {}
    for word in words:
        outer, colon, rest = word.partition(":")
        inner, sign, value = rest.rpartition("=") if name == "value_map" else rest.partition("=")
        if not (outer and colon and sign):
            raise OptionsError(f"{_flag(name)} takes {_TABLE_FORMS[name]}.")
        if table.setdefault(outer, {}).setdefault(inner, value) != value:
            raise OptionsError(f'{_flag(name)} takes one value for "{outer}:{inner}", and was given several.')
    return table


def as_shell_flags(options: Mapping[str, Any]) -> str:
    """Returns options as quoted flags, each with a space before it."""
    return "".join(" " + shlex.quote(word) for name, value in options.items() for word in _words(name, value))


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [_flag(name if value else f"no-{name}")]
    if isinstance(value, dict):
        pairs = []
        for key, each in value.items():
            if isinstance(each, dict):
                pairs += [(f"{key}:{inner}", text) for inner, text in each.items()]
            else:
                pairs.append((key, each))
        value = [f"{key}={'' if text is None else text}" for key, text in pairs]
    return [f"{_flag(name)}={each}" for each in (value if isinstance(value, list) else [value])]
