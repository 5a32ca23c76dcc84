"""Figures and names as people read them. What is unknown stays None."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, cast, overload

from mgprof_analyzer.model import rank_lists

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_BINARY_PREFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi")


class _Format(Protocol):
    @overload
    def __call__(self, value: float, /) -> str: ...
    @overload
    def __call__(self, value: float | None, /) -> str | None: ...


def _unless_unknown(spell: Callable[[float], str]) -> _Format:
    return cast(_Format, lambda value: spell(value) if value is not None and math.isfinite(value) else None)


def printable(text: str) -> str:
    """One line in which control characters are spelled out, so that no name can drive a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else " " if each.isspace() else ascii(each)[1:-1] for each in text)


def clip(text: str, length: int) -> str:
    """Printable, in at most `length` characters."""
    text = printable(text[: length + 1])
    return text if len(text) <= length else text[: length - 1] + "…"


def joined(*parts: str | None, separator: str = " · ") -> str:
    return separator.join(part for part in parts if part)


def labelled(template: str, value: str | None) -> str | None:
    """`template` with the value in place of {}, if there is one."""
    return template.format(value) if value else None


@_unless_unknown
def number(value: float) -> str:
    """Three significant digits, and all that stand before the point. Counts are exact."""
    if isinstance(value, float) and 1e6 <= abs(value) < 1e9:
        return f"{number(value / 1e6)}M"
    if isinstance(value, int) or value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@_unless_unknown
def seconds(value: float) -> str:
    for least, scale, unit in ((7200, 3600, "h"), (600, 60, "min"), (0.9995, 1, "s"), (0.9995e-3, 1e-3, "ms")):
        if abs(value) >= least:
            return f"{number(value / scale)} {unit}"
    return f"{number(value * 1e6)} µs" if value else "0"


@_unless_unknown
def share(value: float) -> str:
    return f"{value:.0%}" if abs(value) >= 0.0995 or value == 0 else f"{value:.1%}"


def signed(text: str | None) -> str | None:
    """A formatted change, with its sign."""
    return text if text is None or text == "0" or text.startswith("-") else f"+{text}"


@_unless_unknown
def ratio(value: float) -> str:
    return f"{value:,.2f}×"


@_unless_unknown
def score(value: float) -> str:
    return f"{value:.0f}"


@_unless_unknown
def size(value: float) -> str:
    return _scaled(value, 1024, _BINARY_PREFIXES, "B")


@_unless_unknown
def rate(bytes_per_s: float) -> str:
    """In powers of 1,000, as nccl-tests and data sheets give bandwidth."""
    return _scaled(bytes_per_s, 1000, _PREFIXES, "B/s")


@_unless_unknown
def flops(per_s: float) -> str:
    return _scaled(per_s, 1000, _PREFIXES, "FLOP/s")


def _scaled(value: float, base: int, prefixes: Sequence[str], unit: str) -> str:
    power = sum(abs(value) >= 0.9995 * base**exponent for exponent in range(1, len(prefixes)))
    return f"{number(value / base**power if power else round(value))} {prefixes[power]}{unit}"


def ranks(values: Iterable[int], most: int = 6) -> str:
    """Such as "rank 3" or "ranks 0–7, 12", in at most `most` ranges; empty for none."""
    if not (runs := rank_lists.stretches(values)):
        return ""
    text = ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:most])
    rest = sum(map(len, runs[most:]))
    return f"rank{'s' if sum(map(len, runs)) > 1 else ''} {text}" + (f" and {rest:,} more" if rest else "")


_BY_ENDING: dict[str, Callable[[float], str | None]] = {
    "_bytes_per_s": rate,
    "_flops_per_s": flops,
    "_per_s": lambda value: labelled("{}/s", number(value)),
    "_s": seconds,
    "_share": share,
    "_bytes": size,
    "_speedup": ratio,
    "_w": lambda value: labelled("{} W", number(value)),
    "_c": lambda value: labelled("{} °C", number(value)),
    "_j": lambda value: labelled("{} J", number(value)),
}


def figure(name: str, value: float | str | bool | None) -> tuple[str, str | None]:
    """A named figure as a label and a value, in the unit that the name's ending gives."""
    ending = next((ending for ending in _BY_ENDING if f"_{name}".endswith(ending)), "")
    label = (name.removesuffix(ending) or name).replace("_", " ")
    label = re.sub(r"\b(gpu|cpu|gc|sm|flop)(?=s?\b)", lambda word: word[0].upper(), label)
    if isinstance(value, bool):
        return label, "yes" if value else "no"
    if value is None or isinstance(value, str):
        return label, value
    return label, _BY_ENDING[ending](value) if ending else number(int(value) if value % 1 == 0 else value)
