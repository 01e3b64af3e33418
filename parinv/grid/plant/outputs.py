"""What an engineer takes away from a play-in: curves, which values the records determine, and a DYR file."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from parinv.base.notes import Note
from parinv.grid.dyr import Dynamics
from parinv.grid.machines import Machine
from parinv.grid.plant.drive import VoltageDrive
from parinv.grid.plant.misfit import PowerMisfit
from parinv.grid.plant.unknowns import PlantUnknowns
from parinv.inference.unknowns import Scalar
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

_SHARE_LEFT, _OVER_NOISE = 0.1, 3.0
"""A model does not suit if it misses more than this share of a response, and so many times the noise."""
_NARROWED, _MOVED = 0.5, 4.0
"""The records determine a guess if they leave this share of its error, and dispute it by so many standard errors."""


def times_of(drives: Sequence[VoltageDrive]) -> pd.DataFrame:
    tables = (pd.DataFrame({"event": number, "time": each.stretch.times}) for number, each in enumerate(drives, 1))
    return pd.concat(tables, ignore_index=True)


def add_curves(result: Result, misfit: PowerMisfit, mva: float, curves: Mapping[str, Mapping[str, float]]) -> None:
    """The powers for each of some sets of values, in MW and Mvar, and the root mean square of each one's misfit."""
    table, drives = times_of(misfit.drives), misfit.drives
    observed = mva * np.vstack([drive.observed for drive in drives])
    table["vm"] = np.concatenate([drive.stretch.magnitude for drive in drives])
    table[["p", "q"]] = observed
    misfits = result.summary["misfit"] = {}
    for name, values in curves.items():
        own = PowerMisfit(misfit.model, drives, misfit.unknowns, {**misfit.known, **values})
        row = np.array([[values[key] for key in misfit.unknowns]])
        powers = table[[f"p {name}", f"q {name}"]] = mva * np.vstack([own.powers(drive, row)[0] for drive in drives])
        misfits[name] = dict(zip("pq", np.sqrt(np.nanmean((powers - observed) ** 2, axis=0)).tolist(), strict=True))
    result.tables["play_in"] = table
    result.note("plant.misfit", misfit=misfits)
    if "after" in curves:
        result.summary["unsuited_events"] = [
            int(number) for number, rows in table.groupby("event") if _is_missed(rows, "p") or _is_missed(rows, "q")
        ]


def _is_missed(rows: pd.DataFrame, power: str) -> bool:
    left = (rows[f"{power} after"] - rows[power]).dropna()
    noise = left.diff().std() / math.sqrt(2)
    response = math.sqrt((rows["p"].var() + rows["q"].var()) / 2)
    return bool(math.sqrt((left**2).mean()) > max(_SHARE_LEFT * response, _OVER_NOISE * noise))


def add_all(
    dynamics: Dynamics,
    machine: Machine,
    unknowns: PlantUnknowns,
    remarks: Result,
    result: Result,
    values: Mapping[str, float],
    posterior: Posterior | None,
) -> None:
    # The state of rest and the jumps' times are unknowns too, but of no use to anyone.
    result.notes = [note for note in result.notes if _is_of_use(note, unknowns)] + remarks.notes
    result.tables.pop("guesses", None)
    summary, scalars = result.summary, {**unknowns.asked, **unknowns.guesses}
    for key in summary.keys() & {"parameters", "standard_errors"}:
        summary[key] = {name: value for name, value in summary[key].items() if name in unknowns.asked}
    if "correlations" in summary:
        summary["correlations"] = {row: {k: summary["correlations"][row][k] for k in scalars} for row in scalars}
    if not posterior:
        return
    doubtful = summary["undetermined_parameters"]
    rows = []
    for name, scalar in scalars.items():
        value, error, is_asked = values[name], float(posterior.std(name)), name in unknowns.asked
        rows.append(
            {
                "name": name,
                "model": machine.device_with(name).name if name in machine.names else "",
                "in the file": machine.values.get(name, unknowns.known[name]),
                "estimate": value,
                "standard error": error,
                "asked for": is_asked,
                "determined": name not in doubtful if is_asked else error < _NARROWED * _width(scalar, value),
                "disputed": abs(value - unknowns.known[name]) > _MOVED * error,
            }
        )
    result.tables["plant"] = pd.DataFrame(rows)
    result.note("plant.guesses", guesses=[row for row in rows if not row["asked for"]])
    if unsuited := summary.get("unsuited_events"):
        result.notes.insert(0, Note("plant.doubt", {"events": unsuited}, leads=True))
    if summary["status"] == "converged" and unknowns.asked:
        written = {**unknowns.known, **{name: values[name] for name in unknowns.asked if name not in doubtful}}
        changed = (name for name, value in machine.values.items() if written[name] != value)
        fields = {machine.device_with(name).field(machine.names[name][1]): written[name] for name in changed}
        result.texts["fitted.dyr"] = dynamics.rewritten(fields)
        result.note("plant.dyr", dyr=dynamics.path.name, doubtful=doubtful)


def _width(guess: Scalar, value: float) -> float:
    return abs(value) * math.log(guess.factor or 1.0)


def _is_of_use(note: Note, unknowns: PlantUnknowns) -> bool:
    if note.name == "fit.at_bound":
        note.facts["names"][:] = [name for name in note.facts["names"] if name in unknowns.asked]
    if note.name == "fit.entangled":
        return {note.facts["first"], note.facts["second"]} <= unknowns.known.keys()
    return note.name not in ("fit.guesses", "run.untold")
