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
    flag, repeated = _flag(option.name), option.shape in ("list", "mapping")
    if option.shape == "flag":
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=option.description)
    return click.option(
        flag,
        type=click.Choice(option.choices) if option.choices else int if option.shape == "number" else str,
        multiple=repeated,
        metavar=_METAVARS.get(option.shape),
        help=option.description + " Give it once for each." * repeated,
    )


def parse_flags(model: type[Model], flags: Mapping[str, Any]) -> Model:
    """Returns the model, built from the flags that were given."""
    values: dict[str, Any] = {}
    for name, shape, *_ in options_of(model):
        if (value := flags.get(name)) not in (None, ()):
            # A header may hold an equals sign; a field's name never does.
            values[name] = parse_pairs(name, value, name == "column_map") if shape == "mapping" else value
    return model(**values)


def parse_pairs(name: str, words: Iterable[str], split_at_last: bool = False) -> dict[str, str]:
    parts = [word.rpartition("=") if split_at_last else word.partition("=") for word in words]
    if not all(key and sign for key, sign, _ in parts):
        raise OptionsError(f"{_flag(name)} takes NAME=VALUE.")
    values = {key: value for key, _, value in parts}
    if repeated := next((key for key, _, value in parts if value != values[key]), None):
        raise OptionsError(f'{_flag(name)} takes one value for "{repeated}", and was given several.')
    return values


def as_shell_flags(options: BaseModel, names: Collection[str]) -> str:
    """Returns the named options as quoted flags, each with a space before it."""
    words: list[str] = []
    for name, value in options.model_dump(mode="json", include=set(names), exclude_none=True).items():
        words += [f"{_flag(name)}={each}" for each in (value if isinstance(value, list) else [value])]
    return "".join(" " + shlex.quote(word) for word in words)
