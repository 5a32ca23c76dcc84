"""The parameters to tune, and the command that they fill in."""

from __future__ import annotations

import csv
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches

from msgspec import Struct

from mgprof_analyzer.errors import InputError

Params = dict[str, str]
Place = tuple[int, ...]  # an index into each parameter's values

MOST_PARAMETERS = 16
MOST_VALUES = 1000
LEVELS = 33  # of a range that has no steps of its own

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_NUMBER = r"-?[0-9]{0,18}\.?[0-9]{1,18}(?:[eE][-+]?[0-9]{1,2})?"
_RANGE = re.compile(rf"({_NUMBER})(?::|\.\.)({_NUMBER})(?::({_NUMBER}|log))?")
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({_NAME})\}}")  # ${NAME} belongs to whatever program reads it


class Parameter(Struct, frozen=True):
    name: str
    values: tuple[str, ...]  # ascending where they are numbers
    baseline: str
    is_ordered: bool


def parse_parameter(text: str) -> Parameter:
    name, _, spec = text.partition("=")
    if not re.fullmatch(_NAME, name) or not spec.strip() or not spec.isprintable():
        raise InputError(f"--param {text}: give NAME=A,B,C or NAME=FIRST:LAST, with a name of letters, digits and _")
    if bounds := _RANGE.fullmatch(spec.strip()):
        values = _spread(name, *bounds.groups())
    else:
        values = [value.strip() for value in next(csv.reader([spec], skipinitialspace=True))]
    if len(values) > MOST_VALUES:
        raise InputError(f"--param {name} has more than {MOST_VALUES} values")
    if not all(re.fullmatch(_NUMBER, value) for value in values):
        return Parameter(name, tuple(dict.fromkeys(values)), values[0], is_ordered=False)
    distinct = {Decimal(value): value for value in reversed(values)}  # 1 and 1.0 are one setting
    return Parameter(name, tuple(distinct[number] for number in sorted(distinct)), values[0], is_ordered=True)


def _spread(name: str, first_text: str, last_text: str, step_text: str | None) -> list[str]:
    first, last = Decimal(first_text), Decimal(last_text)
    is_whole = all(text.lstrip("-").isdigit() for text in (first_text, last_text))
    if step_text is None and is_whole and abs(last - first) < MOST_VALUES:
        step_text = "1"
    if step_text not in (None, "log"):
        step = Decimal(step_text).copy_sign(last - first)
        if not step or (last - first) / step >= MOST_VALUES:
            raise InputError(f"--param {name}: the step must be above 0, and give at most {MOST_VALUES} values")
        return [f"{first + index * step:f}" for index in range(int((last - first) / step) + 1)]
    if step_text and min(first, last) <= 0:
        raise InputError(f"--param {name}: a log range must lie above 0")
    shares = [Decimal(level) / (LEVELS - 1) for level in range(1, LEVELS - 1)]
    inner = [first * (last / first) ** share if step_text else first + (last - first) * share for share in shares]
    return [first_text, *(str(round(value)) if is_whole else f"{float(value):.6g}" for value in inner), last_text]


class Space(Struct, frozen=True):
    parameters: tuple[Parameter, ...]
    command: tuple[str, ...]

    @classmethod
    def parse(cls, specs: Sequence[str], command: Sequence[str]) -> Space:
        space = cls(tuple(map(parse_parameter, specs)), tuple(command))
        names = [parameter.name for parameter in space.parameters]
        if len(names) > MOST_PARAMETERS:
            raise InputError(f"at most {MOST_PARAMETERS} parameters can be tuned at once")
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"--param {min(twice)} is given twice")
        strangers = {name.upper(): name for name in space._placeholders if name not in names}
        for name in space.variables:
            if alike := get_close_matches(name.upper(), strangers, n=1, cutoff=0.75):
                raise InputError(f"the command has {{{strangers[alike[0]]}}}, but the parameter is named {name}")
        return space

    @property
    def _placeholders(self) -> set[str]:
        return {name for word in self.command for name in _PLACEHOLDER.findall(word)}

    @property
    def variables(self) -> list[str]:
        """The parameters that the command does not name, which go into its environment."""
        return [parameter.name for parameter in self.parameters if parameter.name not in self._placeholders]

    @property
    def size(self) -> int:
        return math.prod(len(parameter.values) for parameter in self.parameters)

    @property
    def baseline(self) -> Params:
        return {parameter.name: parameter.baseline for parameter in self.parameters}

    def holds(self, params: Params) -> bool:
        return all(params.get(parameter.name) in parameter.values for parameter in self.parameters)

    def place(self, params: Params) -> Place:
        return tuple(parameter.values.index(params[parameter.name]) for parameter in self.parameters)

    def params(self, place: Place) -> Params:
        return {each.name: each.values[index] for each, index in zip(self.parameters, place, strict=True)}

    def arguments(self, params: Params) -> list[str]:
        """An argument that is only a placeholder goes when its value is empty, so that a flag can be a choice."""
        filled = [_PLACEHOLDER.sub(lambda match: params.get(match[1], match[0]), word) for word in self.command]
        return [word for word, template in zip(filled, self.command, strict=True) if word or not template]

    def environment(self, params: Params) -> dict[str, str]:
        return {name: params[name] for name in self.variables}

    def command_line(self, params: Params) -> str:
        """As one would type it into a POSIX shell."""
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.environment(params).items()]
        return " ".join([*variables, shlex.join(self.arguments(params))])


def describe(params: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items())
