"""The units that columns state in their titles. pint is slow to start, so it is asked only where they differ."""

import re
from functools import cache
from typing import Any

_BRACKETED = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_TRAILING = re.compile(
    r"[_ ,/]([ckm]?m|ft|feet|met(?:er|re)s|m?s|sec(?:ond)?s?|min(?:ute)?s?|h|hrs?|hours?|d|days?|years?)$",
    re.IGNORECASE,
)
_DATUM = re.compile(r"(?<=\w)[ ,]+(a\.?s\.?l|a?msl|above|a?od|n?nh?n|nap|n[ag]vd|ahd|ü).*|(?<=m)(asl|aod)|rms$", re.I)
_SPELLINGS = {"KV": "kV", "kv": "kV", "v": "V", "M": "m", "S": "s", "H": "h", "Min": "min", "°": "deg", "hz": "Hz"}
_SPELLINGS["mvar"] = "Mvar"


def bare(title: str) -> str:
    """Without a unit in brackets."""
    return _BRACKETED.sub("", title)


def without_unit(title: str) -> str:
    """Nor one after a blank or an underscore."""
    return _TRAILING.sub("", bare(title))


def stated_unit(title: str) -> str | None:
    """As in `Head (m)`, `Head [m asl]`, `head_m` or `Level, meters (logger 7)`. It may be no unit at all."""
    if (found := _BRACKETED.search(title)) and not re.search(r"\d{3}|^\d*$", _DATUM.sub("", found[1])):
        unit = _DATUM.sub("", found[1].strip().removeprefix("in "))
    elif found := _TRAILING.search(bare(title)):
        unit = found[1]
    else:
        return None
    return _SPELLINGS.get(unit, unit)


def converted(values: Any, unit: str, wanted: str) -> Any:
    """None if either is no unit, or they measure different things."""
    if unit == wanted:
        return values
    source, target = _parsed(unit), _parsed(wanted)
    if source is None or target is None or not source.is_compatible_with(target):
        return None
    return _registry().Quantity(values, source).to(target).magnitude


def is_unit(text: str) -> bool:
    return _parsed(text) is not None


def _parsed(text: str) -> Any:
    if re.search(r"[\d)]\s*(\^|\*\*)", text):  # a tower of powers would take for ever
        return None
    text = re.sub(r"(?<=[a-z])([23])\b", r"^\1", text)
    for spelling in (text, text.lower()):
        try:
            return _registry().parse_units(spelling)
        except Exception:  # pint lets whatever its parser meets escape
            continue
    return None


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    for definition in ("cfs = foot ** 3 / second", "gpm = gallon / minute", "pu = [per_unit]"):
        registry.define(definition)
    registry.define("var = volt * ampere = _ = VAr = VAR = Var")
    return registry
