"""The corrected model as people read it, and as a job of its own."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy

from parinv.base.chain import Array
from parinv.dynamics.corrections import Linear
from parinv.dynamics.misfit import Misfit
from parinv.inference.unknowns import Scalar
from parinv.job.correction.schema import CorrectionJob
from parinv.job.correction.trials import Trials
from parinv.job.correction.unknowns import Unknowns
from parinv.storage.results import Result

JOB, INPUTS = "corrected.toml", "corrected-inputs"
_MOST_PRINTED = 12


def add_model(result: Result, job: CorrectionJob, trials: Trials, unknowns: Unknowns, fitted: Misfit) -> None:
    """`fitted` has the fit at its point zero."""
    system, correction, first = trials.system, unknowns.correction, fitted.experiments[0]
    parameters = dict(zip(system.parameters, fitted.parameters.tolist(), strict=False))
    weights = fitted.parameters[unknowns.weights]
    result.arrays |= {"correction/names": [weight.name for weight in correction.weights], "correction/weights": weights}
    if isinstance(correction, Linear) and correction.entries:
        rows, columns = zip(*correction.entries, strict=True)
        result.tables["correction"] = pd.DataFrame({"equation": rows, "variable": columns, "value": weights})
        result.findings += _equations(trials, correction, weights, parameters)

    model = job.model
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
            "kind": model.kind,
            "dt": min(model.dt, float(f"{first.timeline.longest_step:.9g}")),
            "scheme": trials.misfit.integrator.scheme,
        },
        "model.rates": {name: f"{rate}{terms.get(name, '')}" for name, rate in model.rates.items()},
        "model.constraints": model.constraints,
        "model.definitions": model.definitions | definitions,
        "model.outputs": model.outputs,
        "model.initial": dict(zip(system.unknowns, first.initial, strict=True)),
        "parameters": {name: v for name, v in job.parameters.items() if not isinstance(v, Scalar)} | parameters,
        **{f"inputs.{_key(name)}": {"hold": name in system.held} for name in system.series},
        "observations": observations,
    }
    result.texts[JOB] = (
        f"# The corrected model, starting as the first batch did at its t = {first.timeline.times[0]:g}.\n"
        "# To run it from other initial values, or on a table with other times and known inputs:\n#\n"
        f"#     parinv simulate {JOB} --set model.initial.{system.states[0]}=1 --set observations.file=new.csv\n"
        + "".join(_table(name, table) for name, table in tables.items() if table)
    )


def _equations(trials: Trials, correction: Linear, weights: Array, parameters: Mapping[str, float]) -> list[str]:
    """With the correction merged into the model's own terms."""
    system = trials.system
    if len(system.unknowns) > _MOST_PRINTED:
        return []
    numbers = {sympy.Symbol(name): sympy.Float(value) for name, value in {**system.constants, **parameters}.items()}
    rates = {name: sympy.sympify(system.parts[0].equations[name]).xreplace(numbers) for name in system.states}
    for (row, column), value in zip(correction.entries, weights, strict=True):
        rates[row] += float(value) * sympy.Symbol(column)
    printed = {name: sympy.sstr(rate.evalf(6), full_prec=False).replace("**", "^") for name, rate in rates.items()}
    return [f"Corrected: d {name} / dt = {text}" for name, text in printed.items() if len(text) < 400]


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _table(name: str, entries: Mapping[str, Any]) -> str:
    """JSON's strings, numbers and truth values are TOML's too."""
    return f"\n[{name}]\n" + "".join(f"{_key(k)} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in entries.items())


def _key(name: str) -> str:
    return name if re.fullmatch(r"\w+", name, re.ASCII) else f'"{name}"'
