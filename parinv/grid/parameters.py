"""From the stated parameters and truth to the values of single devices."""

import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import ValidationError

from parinv.base.errors import InputError
from parinv.grid.assembly import LOAD_NOISE
from parinv.grid.devices import ROLES
from parinv.grid.machines import Machine
from parinv.grid.settings import Fitted, PmuFit
from parinv.inference.unknowns import Scalar

T = TypeVar("T")

_USUAL_LOAD_NOISE, _LOAD_NOISE_BOUNDS = 0.01, (1e-5, 0.2)
_RANGE, _VAGUE = 5.0, 1000.0
_DAMPINGS, _MOST_DAMPING = ("D", "Dt"), 100.0


@dataclass(frozen=True)
class Parameters:
    """By full name, such as H_3."""

    owners: Mapping[str, tuple[Machine, str]]
    """The machine that has each device parameter, and its name there, such as H or stabiliser_T1."""
    free: Mapping[str, Scalar]
    known: Mapping[str, float]
    """All the values before the fit: the file's, or the user's in their place."""
    truth: Mapping[str, float]
    stated: Mapping[str, float | Fitted]

    @classmethod
    def of(cls, fit: PmuFit, machines: Sequence[Machine]) -> "Parameters":
        owners = {f"{name}_{machine.label}": (machine, name) for machine in machines for name in machine.values}
        entries = dict(_spelled_out(fit.parameters, owners, "parameters"))
        if not fit.events and any(isinstance(entry, Fitted) for entry in entries.values()):
            entries.setdefault(LOAD_NOISE, Fitted())
        known = {full: machine.values[name] for full, (machine, name) in owners.items()}
        known[LOAD_NOISE] = 0.0 if fit.events and LOAD_NOISE not in entries else _USUAL_LOAD_NOISE
        known |= {name: entry for name, entry in entries.items() if not isinstance(entry, Fitted)}
        free = {
            name: _free(name, entry, known[name], owners.get(name))
            for name, entry in entries.items()
            if isinstance(entry, Fitted)
        }
        parameters = cls(owners, free, known, dict(_spelled_out(fit.truth, owners, "truth")), entries)
        parameters._check(machines)
        return parameters

    @property
    def starts(self) -> dict[str, float]:
        return {**self.known, **{name: entry.first for name, entry in self.free.items()}}

    def with_priors(self) -> "Parameters":
        """Wide ones, in place of the bounds that nobody stated. Inertias have theirs from `inertia_prior`."""
        free = {}
        for name, scalar in self.free.items():
            entry, start, short = self.stated[name], scalar.first, self.owners.get(name, (None, name))[1]
            prior = {"factor": _VAGUE if short == "H" else _RANGE}
            if short in _DAMPINGS or start <= 0:
                prior = {"std": max(_RANGE * abs(start), _MOST_DAMPING if short in _DAMPINGS else 1.0)}
            free[name] = Scalar(start, entry.bounds if isinstance(entry, Fitted) else None, **prior)
        return replace(self, free=free)

    def _check(self, machines: Sequence[Machine]) -> None:
        for machine in machines:
            machine.check()
        starts = self.starts
        for table, values in (("parameters", starts), ("truth", {**self.known, **self.truth})):
            if values[LOAD_NOISE] < 0:
                raise InputError(f"{table}.{LOAD_NOISE} must not be negative")
            for machine in machines:
                try:
                    machine.with_values(values).check()
                except InputError as error:
                    raise InputError(f"with the values of [{table}] in place, {error}") from None
        for name, value in self.truth.items():
            if _shapes_equations(self.owners.get(name)) and (value == 0) != (starts[name] == 0):
                raise InputError(f"truth.{name}: a value of 0 changes the equations, so the model's must be 0 too")
        if self.truth.get(LOAD_NOISE) and not starts[LOAD_NOISE]:
            raise InputError(f"truth.{LOAD_NOISE}: the model's loads do not fluctuate; give parameters.{LOAD_NOISE}")


def _shapes_equations(owner: tuple[Machine, str] | None) -> bool:
    return owner is not None and owner[0].is_marked(owner[1], "?")


def _spelled_out(
    table: Mapping[str, T], owners: Mapping[str, tuple[Machine, str]], where: str
) -> Iterator[tuple[str, T]]:
    """Entries for every machine come first, so that one for a single machine overrules them."""
    single = {f"{'_'.join(each.names[name])}_{each.label}".casefold(): full for full, (each, name) in owners.items()}
    single |= {name.casefold(): name for name in (*owners, LOAD_NOISE)}
    for key in sorted(table, key=lambda key: key.casefold() in single):
        if key.casefold() in single:
            yield single[key.casefold()], table[key]
            continue
        if not (found := _of_every_machine(key, owners)):
            short = list(dict.fromkeys(name for _, name in owners.values()))
            close = difflib.get_close_matches(key, [*short, *owners, LOAD_NOISE], n=3)
            raise InputError(
                f"{where}.{key}: no device in service uses such a parameter; "
                + (f"did you mean {' or '.join(close)}?" if close else f"they have {', '.join(short)}")
            )
        yield from ((name, table[key]) for name in found)


def _of_every_machine(key: str, owners: Mapping[str, tuple[Machine, str]]) -> list[str]:
    """A key such as governor_T1, or T1 for the first role that has one in any unit."""
    roles = {
        full: machine.names[name][0]
        for full, (machine, name) in owners.items()
        if key.casefold() in (name.casefold(), "_".join(machine.names[name]).casefold())
    }
    first = min(roles.values(), key=ROLES.index, default=None)
    # Not an infinite bus, nor a block that the file has switched off.
    return [
        full
        for full, (machine, name) in owners.items()
        if full in roles
        and roles[full] == first
        and not machine.is_infinite
        and (machine.values[name] or not _shapes_equations((machine, name)))
    ]


def _free(name: str, entry: Fitted, value: float, owner: tuple[Machine, str] | None) -> Scalar:
    start = value * (entry.factor or 1.0) if entry.start is None else entry.start
    if not start and (_shapes_equations(owner) or not owner):
        raise InputError(f"parameters.{name}: a value of 0 changes the equations, so give another start")
    bounds = entry.bounds or (_usual_bounds(*owner, start) if owner else _LOAD_NOISE_BOUNDS)
    try:
        return Scalar.model_validate({"start": start, "bounds": bounds})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"parameters.{name}: {cause} [{bounds[0]:g}, {bounds[1]:g}]") from None


def _usual_bounds(machine: Machine, name: str, start: float) -> tuple[float, float]:
    if name in _DAMPINGS:
        return min(0.0, _RANGE * start), max(_MOST_DAMPING, _RANGE * start)
    if machine.is_marked(name, "!") or machine.is_marked(name, "+"):
        return (start / _RANGE, start * _RANGE) if start > 0 else (0.0, math.inf)
    return -math.inf, math.inf
