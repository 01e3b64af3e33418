"""A forecast's changes, made to what the user has stated."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from parinv.base.errors import InputError
from parinv.base.explanation import explain
from parinv.groundwater.darcy import Aquifer, Darcy
from parinv.groundwater.settings import Adjusted, Scenario
from parinv.inference.guesses import GuessName
from parinv.pde.profiles import named_unknown
from parinv.pde.settings import FieldForcing

_NAMED = ("pumping", "rivers", "drains")
_CHANGEABLE = ("forcing.mean", "forcing.std", "model.head", "model.inflow", "model.leakage", "model.packages", *_NAMED)
_AMOUNTS = {"pumping": ("rate",), "rivers": ("stage", "bed", "conductance"), "drains": ("stage", "conductance")}


@dataclass(frozen=True)
class ChangedAquifer:
    darcy: Darcy
    forcing: FieldForcing
    moves: dict[str, tuple[float, float]]
    """For the scalars that were fitted: the factor on each draw, and what is then added."""


def changed(darcy: Darcy, forcing: FieldForcing, scenario: Scenario, place: str, prefix: str) -> ChangedAquifer:
    """The `forcing` has names in the places of its guesses, and the aquifer's guesses get the `prefix`."""
    model = darcy.model_dump(include={*Aquifer.model_fields}, exclude_defaults=True)
    moves: dict[str, tuple[float, float]] = {}
    packages = {name.lower(): each.model_dump(exclude_unset=True) for name, each in darcy.packages.items()}
    model["packages"] = {each.name: {} for each in darcy.simulation.packages} | packages if darcy.simulation else {}
    document = {kind: {each.name: each.model_dump() for each in getattr(darcy, kind)} for kind in _NAMED}
    document |= {"model": model, "forcing": {"mean": _dumped(forcing.mean), "std": forcing.std}}
    _merge(document, scenario.set, f"{place}.set", "")
    for key in {**scenario.scale, **scenario.shift}:
        where = f"{place}.{'scale' if key in scenario.scale else 'shift'}.{key}"
        table, last = _table_of(document, key, where)
        move = scenario.scale.get(key, 1.0), scenario.shift.get(key, 0.0)
        if last in ("conductance", "resistance", "factor", "std") and (move[0] < 0 or move[1]):
            raise InputError(f"{where}: this cannot be negative, so it takes only a positive scale")
        table[last] = _moved(table[last], prefix + key, move, moves)

    model["packages"] = {name: each for name, each in model["packages"].items() if each}
    lists = {kind: [_named(name, each) for name, each in document[kind].items()] for kind in _NAMED}
    names = {key: each for key, each in document["forcing"].items() if isinstance(each, GuessName)}
    stated = {key: each for key, each in document["forcing"].items() if key not in names}
    after = _validated(Darcy, document["model"] | lists | {"layers": darcy.layers}, place)
    after.__dict__["simulation"] = darcy.simulation  # it is not read again
    levels = _validated(FieldForcing, stated, place)
    return ChangedAquifer(after, forcing.model_copy(update={key: getattr(levels, key) for key in stated}), moves)


def _validated(schema: Any, document: dict[str, Any], place: str) -> Any:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{place}: {explain(error.errors(), document, schema)}") from None


def _named(name: str, entry: Any) -> Any:
    return entry | {"name": name} if isinstance(entry, dict) else entry


def _dumped(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else value


def _is_one_value(value: Any) -> bool:
    return not isinstance(value, dict) or bool(value.keys() & {"guess", "known", "file"})


def _require_changeable(key: str, where: str) -> None:
    if not f"{key}.".startswith(tuple(f"{each}." for each in _CHANGEABLE)):
        raise InputError(f"{where}: a forecast can change only {', '.join(_CHANGEABLE)}")


def _merge(table: dict[str, Any], changes: dict[str, Any], place: str, path: str) -> None:
    for dotted, value in changes.items():
        name, _, rest = dotted.partition(".")
        key, value = path + name, {rest: value} if rest else value
        if key in _NAMED and isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = {str(each.get("name", "new")): each for each in value}
        if _is_one_value(value):
            _require_changeable(key, f"{place}.{key}")
            if key in _NAMED or (isinstance(value, dict) and "guess" in value):
                raise InputError(
                    f"{place}.{key}: give {'a table by name' if key in _NAMED else 'a value, not a guess'}"
                )
            table[name] = str(value) if isinstance(value, Path) else value
        else:
            if _is_one_value(table.get(name)) or name == "rate":
                table[name] = {}
            _merge(table[name], value, place, f"{key}.")


def _table_of(document: dict[str, Any], key: str, where: str) -> tuple[dict[str, Any], str]:
    _require_changeable(key, where)
    *names, last = key.split(".")
    table: Any = document
    for name in names:
        table = _entry(table, name, where)
    if key.startswith("model.packages.") and last in Adjusted.model_fields:
        table.setdefault(last, Adjusted.model_fields[last].default)
    if key.startswith("model.leakage.") and last == "head":
        table.setdefault(last, 0.0)
    if not (_is_one_value(_entry(table, last, where)) or last == "rate") or last not in _AMOUNTS.get(names[0], [last]):
        raise InputError(f"{where}: only a rate, a level, an inflow or a conductance can be scaled or shifted")
    return table, last


def _entry(table: Any, name: str, where: str) -> Any:
    if _is_one_value(table) or table.get(name) is None:
        known = [] if _is_one_value(table) else [key for key, each in table.items() if each is not None]
        raise InputError(f"{where}: the job has no '{name}' there" + (f"; it has {', '.join(known)}" if known else ""))
    return table[name]


def _moved(value: Any, key: str, move: tuple[float, float], moves: dict[str, tuple[float, float]]) -> Any:
    scale, shift = move
    if name := key if isinstance(value, dict) and "guess" in value else named_unknown(value):
        moves[name] = move
        return value
    if isinstance(value, str):
        return f"({value}) * {scale!r} + ({shift!r})"
    if not isinstance(value, dict):
        return scale * value + shift
    if "file" in value:
        return value | {"scale": scale * value.get("scale", 1.0), "shift": scale * value.get("shift", 0.0) + shift}
    return {name: _moved(each, f"{key}.{name}", move, moves) for name, each in value.items()}
