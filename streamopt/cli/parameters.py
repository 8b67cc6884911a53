"""A command line from a function's annotations.

Typer does the same, but takes a fifth of a short run to load.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from inspect import Parameter, signature
from types import UnionType
from typing import Any, get_args, get_origin

import click


@dataclass(frozen=True)
class Argument:
    metavar: str
    help: str


@dataclass(frozen=True)
class Option:
    """A flag has no `metavar`. The help states the default, where that needs saying."""

    metavar: str | None
    help: str
    names: str | None = None


def as_command(function: Callable[..., None], around: Callable[[], Any]) -> click.Command:
    """A parameter whose type is a dataclass stands for the options that are its fields."""

    def run(**parsed: Any) -> None:
        given = {
            name: (list(v) or None) if isinstance(v, tuple) else v for name, v in parsed.items()
        }
        with around():
            for name, parameter in signature(function).parameters.items():
                if is_dataclass(group := parameter.annotation) and callable(group):
                    given[name] = group(**{f.name: given.pop(f.name) for f in fields(group)})
            function(**given)

    flat = list(_flattened(function))
    described = (get_args(parameter.annotation)[1] for parameter in flat)
    arguments = [f"{each.metavar}: {each.help}" for each in described if isinstance(each, Argument)]
    return click.Command(
        function.__name__,
        callback=run,
        params=[_declared(parameter) for parameter in flat],
        help="\n\n".join([str(function.__doc__), *arguments]),
    )


def _flattened(function: Callable[..., Any]) -> Iterator[Parameter]:
    for parameter in signature(function).parameters.values():
        is_group = is_dataclass(parameter.annotation)
        yield from _flattened(parameter.annotation) if is_group else [parameter]


def _declared(parameter: Parameter) -> click.Parameter:
    kind, spec = get_args(parameter.annotation)
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    is_list, is_required = get_origin(kind) is list, parameter.default is parameter.empty
    settings: dict[str, Any] = {"required": True} if is_required else {"default": parameter.default}
    settings["type"] = str if is_list else kind
    if isinstance(spec, Argument):
        metavar = (spec.metavar if is_required else f"[{spec.metavar}]") + "..." * is_list
        return click.Argument(
            [parameter.name], metavar=metavar, nargs=-1 if is_list else 1, **settings
        )
    names = (spec.names or f"--{parameter.name.replace('_', '-')}").split()
    return click.Option(
        [*names, parameter.name],
        metavar=spec.metavar,
        help=spec.help,
        is_flag=kind is bool,
        multiple=is_list,
        **settings,
    )
