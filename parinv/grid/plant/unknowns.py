"""Which of a plant's values are asked for, which are guesses, and which are known."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

from pydantic import ValidationError

from parinv.base.errors import InputError
from parinv.grid.kinds import kind_of
from parinv.grid.machines import Machine
from parinv.grid.plant.model import SOURCE, STEP_UP, PlantModel
from parinv.grid.plant.settings import PlantFit
from parinv.grid.settings import CaseSection, Fitted
from parinv.grid.tolerances import case_key
from parinv.inference.unknowns import Scalar

T = TypeVar("T")

_RANGE, _MOST_DAMPING = 5.0, 10.0
"""What is asked for is taken to be within about this factor of its start, or if it is a damping, within this of it."""
_FIXED = re.compile(r"S?E[12]|KE", re.IGNORECASE)
"""Moved apart, an exciter's points of saturation might make no curve, and KE only sets the unit of its gains."""


@dataclass(frozen=True)
class PlantUnknowns:
    asked: Mapping[str, Scalar]
    guesses: Mapping[str, Scalar]
    known: Mapping[str, float]
    """All the values before the fit: the file's, or the user's in their place."""
    truth: Mapping[str, float]

    @classmethod
    def of(cls, fit: PlantFit, model: PlantModel) -> Self:
        machine = model.machine
        entries, truth = _spelled(fit.parameters, machine, "parameters"), _spelled(fit.truth, machine, "truth")
        known = model.values | {name: entry for name, entry in entries.items() if not isinstance(entry, Fitted)}
        asked = {name: _asked(name, each, known[name]) for name, each in entries.items() if isinstance(each, Fitted)}
        starts = known | {name: scalar.first for name, scalar in asked.items()}
        for table, values in (("parameters", starts), ("truth", starts | truth)):
            try:
                model.with_values(values).check()
            except InputError as error:
                raise InputError(f"with the values of [{table}] in place, {error}") from None
        for name, scalar in asked.items():
            if machine.is_marked(name, "?") and not (scalar.first and known[name]):
                raise InputError(
                    f"parameters.{name}: a value of 0 changes the equations, so the DYR file needs another"
                )
        if kind_of(model.with_values(starts | truth)) != kind_of(model.with_values(starts)):
            raise InputError("truth: a value of 0 changes the equations, so the model's must be 0 too")
        guesses = {
            name: Scalar(value, factor=1 + tolerance)
            for name, value in known.items()
            if value and fit.uncertainty.guesses and name not in entries and (tolerance := _tolerance(machine, name))
        }
        return cls(asked, guesses, known, truth)


def _tolerance(machine: Machine, name: str) -> float:
    """How far such a value in a DYR file usually is from the plant's."""
    usual = CaseSection()
    if name == STEP_UP:
        return usual.lines
    if name == SOURCE:
        return usual.reactances if machine.devices["machine"].name == "GENCLS" else 0.0
    role, own = machine.names[name]
    if _FIXED.fullmatch(own):
        return 0.0
    return float(getattr(usual, case_key(role, own)))


def _spelled(table: Mapping[str, T], machine: Machine, where: str) -> dict[str, T]:
    """By the plant's own names, whatever their letter case and with or without a role, as in exciter_KA."""
    names = {"_".join(parts).casefold(): name for name, parts in machine.names.items()}
    names |= {name.casefold(): name for name in machine.names}
    for key in (key for key in table if key.casefold() not in names):
        close = difflib.get_close_matches(key, list(machine.names), n=3)
        advice = f"did you mean {' or '.join(close)}?" if close else f"it has {', '.join(machine.names)}"
        raise InputError(f"{where}.{key}: the plant has no such parameter; {advice}")
    return {names[key.casefold()]: value for key, value in table.items()}


def _asked(name: str, entry: Fitted, value: float) -> Scalar:
    start = value * (entry.factor or 1.0) if entry.start is None else entry.start
    if start > 0 and name not in ("D", "Dt"):
        keys = {"factor": _RANGE, "bounds": entry.bounds or (start / _RANGE, start * _RANGE)}
    else:
        keys = {"std": max(_MOST_DAMPING if name in ("D", "Dt") else 1.0, _RANGE * abs(start)), "bounds": entry.bounds}
    try:
        return Scalar.model_validate({"start": start, **keys})
    except ValidationError as error:
        raise InputError(f"parameters.{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
