"""What a result holds of a corrected model: its curves, its equations, and a job of its own."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import sympy

from parinv.base.chain import Array
from parinv.correction.augmented import Augmented
from parinv.correction.misfit import Misfit
from parinv.correction.terms import Linear
from parinv.correction.trials import Trials
from parinv.series.equations import Equations
from parinv.series.pictures import time_axis
from parinv.storage.results import Result

JOB, INPUTS = "corrected.toml", "corrected-inputs"
_MOST_PRINTED = 12


def table_of(trials: Trials, curves: Sequence[Array]) -> pd.DataFrame:
    """The states in the model's order, then what else is solved for or measured."""
    table = pd.DataFrame(np.vstack(curves), columns=trials.system.outputs)
    return pd.concat([trials.places, table[list(dict.fromkeys([*trials.system.unknowns, *table]))]], axis=1)


def add_run(
    result: Result, view: str, trials: Trials, corrected: Misfit, skipped: Sequence[int] | None = None
) -> tuple[list[Array], dict[str, float], dict[str, float]]:
    """All batches end to end. It returns the corrected curves, their errors, and the uncorrected model's."""
    # A fit that is stopped early may have followed only a first stretch of the records.
    after, before = corrected.partial_curves(), trials.misfit.partial_curves()
    result.tables[view] = table_of(trials, after)
    result.arrays |= time_axis(view, trials.clocks) | {
        f"{view}/corrected": np.vstack(after),
        f"{view}/uncorrected": np.vstack(before),
        f"{view}/observed": np.vstack(trials.observed),
        f"{view}/names": trials.system.outputs,
        f"{view}/labels": trials.records.labels,
        f"{view}/batch": np.repeat(np.arange(len(after)), [len(rows) for rows in after]),
        f"{view}/times": np.concatenate([each.samples for each in trials.timelines]),
    }
    return after, trials.errors(after, skipped), trials.errors(before, skipped)


def add_model(result: Result, model: Equations, augmented: Augmented, fitted: Misfit) -> None:
    """`fitted` has the fit at its point zero."""
    system, correction, first = augmented.trials.system, augmented.term, fitted.courses[0]
    parameters = dict(zip(system.parameters, fitted.parameters.tolist(), strict=False))
    weights = fitted.parameters[augmented.weights]
    result.arrays |= {"correction/names": [weight.name for weight in correction.weights], "correction/weights": weights}
    if isinstance(correction, Linear) and correction.entries:
        rows, columns = zip(*correction.entries, strict=True)
        result.tables["correction"] = pd.DataFrame({"equation": rows, "variable": columns, "value": weights})
        _add_equations(result, augmented.trials, correction, weights, parameters)

    taken = {*system.variables, *system.constants, *model.definitions, *model.outputs}
    terms, definitions = correction.formulas(weights, lambda name: _unused(name, taken))
    times = first.timeline.times - first.timeline.times[0]
    observations: dict[str, Any] = {
        "duration": times[-1],
        "interval": np.median(np.diff(np.unique(first.timeline.samples))),
    }
    if system.series:
        observations = {"file": f"{INPUTS}.csv"}
        result.tables[INPUTS] = pd.DataFrame({"time": times.round(12)} | dict(first.series))
    tables: dict[str, Mapping[str, Any]] = {
        "model": {
            "kind": "equations",
            "dt": min(model.dt, float(f"{first.timeline.longest_step:.9g}")),
            "scheme": fitted.integrator.scheme,
        },
        "model.rates": {name: f"{rate}{terms.get(name, '')}" for name, rate in model.rates.items()},
        "model.constraints": model.constraints,
        "model.definitions": model.definitions | definitions,
        "model.outputs": model.outputs,
        "model.initial": dict(zip(system.unknowns, first.initial, strict=True)),
        "parameters": {**system.constants, **parameters},
        **{f"inputs.{_key(name)}": {"hold": name in system.held} for name in system.series},
        "observations": observations,
    }
    result.note("correction.saved", name=JOB)
    result.texts[JOB] = (
        f"# The corrected model, starting as the first batch did at its t = {first.timeline.times[0]:g}.\n"
        "# To run it from other initial values, or on a table with other times and known inputs:\n#\n"
        f"#     parinv simulate {JOB} --set model.initial.{system.states[0]}=1 --set observations.file=new.csv\n"
        + "".join(_table(name, table) for name, table in tables.items() if table)
    )


def _add_equations(result: Result, trials: Trials, term: Linear, weights: Array, parameters: dict[str, float]) -> None:
    """With the correction merged into the model's own terms."""
    system = trials.system
    if len(system.unknowns) > _MOST_PRINTED:
        return
    numbers = {sympy.Symbol(name): sympy.Float(value) for name, value in {**system.constants, **parameters}.items()}
    rates = {name: sympy.sympify(system.parts[0].equations[name]).xreplace(numbers) for name in system.states}
    for (row, column), value in zip(term.entries, weights, strict=True):
        rates[row] += float(value) * sympy.Symbol(column)
    for name, rate in rates.items():
        text = sympy.sstr(rate.evalf(6), full_prec=False).replace("**", "^")
        result.note("correction.equation", state=name, rate=text)


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _table(name: str, entries: Mapping[str, Any]) -> str:
    """JSON's strings, numbers and truth values are TOML's too."""
    return f"\n[{name}]\n" + "".join(f"{_key(k)} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in entries.items())


def _key(name: str) -> str:
    return name if re.fullmatch(r"\w+", name, re.ASCII) else f'"{name}"'
