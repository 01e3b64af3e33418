"""From the formulas of a job to a `Problem`."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from parinv.base.errors import InputError
from parinv.base.formulas import NUMPY_FUNCTIONS, Formula, names_in
from parinv.base.parallel import on_root, together
from parinv.dynamics import Process, Start, System
from parinv.dynamics.switches import with_signs
from parinv.dynamics.system import TIME, Expression
from parinv.inference.run import Run
from parinv.inference.unknowns import Scalar
from parinv.job.equations.problem import Problem
from parinv.job.equations.reading import read_schedules
from parinv.job.equations.schema import EquationsJob
from parinv.job.equations.study import SeriesStudy

_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(sympy, name, sympy.log) for name in NUMPY_FUNCTIONS} | {
    "abs": sympy.Abs,
    "log10": lambda x: sympy.log(x) / sympy.log(10),
    # Left to itself, SymPy spends long trying to tell which is greater.
    "min": lambda a, b: sympy.Min(a, b, evaluate=False),
    "max": lambda a, b: sympy.Max(a, b, evaluate=False),
}
_MAX_NESTING = 100


def equations_study(job: EquationsJob, run: Run) -> SeriesStudy:
    return SeriesStudy(read_problem(job, run), job, run)


def read_problem(job: EquationsJob, run: Run) -> Problem:
    """With the files of its known inputs read. Every rank calls it."""
    with together(run.layout.world):
        problem = problem_of(job)
    return replace(problem, schedules=on_root(run.layout.world, lambda: read_schedules(job)))


def problem_of(job: EquationsJob) -> Problem:
    model, symbols = job.model, _Symbols(job)
    free = {name: entry for name, entry in job.parameters.items() if isinstance(entry, Scalar)}
    constants = {name: entry for name, entry in job.parameters.items() if not isinstance(entry, Scalar)}
    rates, constraints = (
        {name: symbols.of(text, f"model.{key}.{name}") for name, text in table.items()}
        for key, table in (("rates", model.rates), ("constraints", model.constraints))
    )
    outputs = {name: symbols.named(name) for name in model.outputs}
    start = _start(job, symbols, constants | {name: entry.first for name, entry in free.items()})
    for name in free.keys() - symbols.used:
        raise InputError(f"parameters.{name} is to be fitted, but no equation uses it")
    for name in job.forcing.keys() - symbols.used:
        raise InputError(f"forcing.{name} has no effect, because no equation uses it")

    held = [name for name, entry in job.inputs.items() if entry.hold]
    inputs = [name for name in (*job.forcing, *job.inputs, *symbols.undeclared) if name not in held]
    system = System.of_equations(
        rates, constraints, outputs, parameters=list(free), inputs=inputs, held=held, constants=constants
    )
    unset = [name for name in rates if name not in start.given]
    return Problem(
        replace(system, outputs=[*outputs, *system.unknowns]),
        start,
        model.dt,
        model.scheme,
        free,
        measured=list(outputs or rates),
        processes={name: Process(entry.length, entry.kernel, entry.offset) for name, entry in job.forcing.items()},
        longest_gaps={name: entry.longest_gap for name, entry in job.inputs.items()},
        undeclared=symbols.undeclared,
        first_row=[] if model.steady or job.forcing else unset,
    )


def _start(job: EquationsJob, symbols: "_Symbols", parameters: dict[str, float]) -> Start:
    given, guesses = {}, {}
    for name, text in job.model.initial.items():
        where = f"model.initial.{name}"
        if name not in job.model.rates and name not in job.model.constraints:
            raise InputError(f"{where}: '{name}' is neither a state nor an algebraic variable")
        if name in job.model.rates and not job.model.steady:
            given[name] = symbols.of(text, where, only=parameters)
        guesses[name] = float(
            Formula(text, parameters, where).evaluate({k: np.float64(v) for k, v in parameters.items()})
        )
    return Start(given, guesses)


class _Symbols:
    """Turns formulas into SymPy, with definitions, outputs and forcings written out where they are used."""

    def __init__(self, job: EquationsJob) -> None:
        self._job = job
        model = job.model
        tables = (model.rates, model.constraints, model.definitions, model.outputs, job.parameters, job.forcing)
        self._declared = Counter(name for table in (*tables, job.inputs, [TIME]) for name in table)
        for name, count in self._declared.items():
            if count > 1:
                raise InputError(f"the name '{name}' is declared twice, among the variables, parameters and inputs")
        self._written: dict[str, Expression] = {}
        self._open: list[str] = []
        self.used: set[str] = set()
        self.undeclared: dict[str, str] = {}
        """Names that can only be columns of the observations, each with the message for when it is not."""

    def of(self, text: str | float, where: str, only: Collection[str] | None = None) -> Expression:
        formula = Formula(text, {*self._declared, *names_in(text) - {"pi"}} if only is None else only, where)
        for name in sorted(formula.names - self._declared.keys()):
            close = difflib.get_close_matches(name, self._declared, n=1)
            advice = f"did you mean {close[0]}?" if close else "declare it, or give the observations such a column"
            self.undeclared.setdefault(name, f"{where}: unknown name '{name}'; {advice}")
        self.used |= formula.names
        values = {name: self.named(name) for name in sorted(formula.names)}
        try:
            expression = with_signs(formula.evaluate(values, _FUNCTIONS, sympy.Float))
        except (ValueError, TypeError, ZeroDivisionError, OverflowError):
            expression = sympy.nan
        if expression.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I):
            raise InputError(f"{where} = {formula.text[:80]!r}: it has no finite real value")
        return expression

    def named(self, name: str) -> Expression:
        if name in self._open:
            raise InputError(f"'{name}' is defined by way of itself: {' → '.join([*self._open, name])}")
        if len(self._open) > _MAX_NESTING:
            raise InputError(f"the definition of '{self._open[0]}' nests deeper than the limit of {_MAX_NESTING}")
        if name not in self._written:
            self._open.append(name)
            self._written[name] = self._write_out(name)
            self._open.pop()
        return self._written[name]

    def _write_out(self, name: str) -> Expression:
        model = self._job.model
        for key, table in (("definitions", model.definitions), ("outputs", model.outputs)):
            if name in table:
                return self.of(table[name], f"model.{key}.{name}")
        if forcing := self._job.forcing.get(name):
            mean, std = self.of(forcing.mean, f"forcing.{name}.mean"), self.of(forcing.std, f"forcing.{name}.std")
            return mean + std * sympy.Symbol(name)
        return sympy.Symbol(name)
