"""A model that its user writes as formulas."""

import difflib
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from mpi4py import MPI

from parinv.base.errors import InputError
from parinv.base.formulas import NUMPY_FUNCTIONS, Formula, names_in
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.base.settings import Name, Number
from parinv.dynamics import Process, Start, System
from parinv.dynamics.forcing import slope_of
from parinv.dynamics.switches import with_signs
from parinv.dynamics.system import TIME, Expression
from parinv.inference.guesses import StatedNumber, stated
from parinv.inference.run import Run
from parinv.inference.unknowns import Scalar
from parinv.problem.definition import Problem, Term
from parinv.series.guesses import SeriesGuesses
from parinv.series.model import DynamicModel
from parinv.series.settings import EquationsSection, Forcing, FormulaText, Input
from parinv.series.setup import Setup
from parinv.series.simulator import SeriesSimulator

_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(sympy, name, sympy.log) for name in NUMPY_FUNCTIONS} | {
    "abs": sympy.Abs,
    "log10": lambda x: sympy.log(x) / sympy.log(10),
    # Left to itself, SymPy spends long trying to tell which is greater.
    "min": lambda a, b: sympy.Min(a, b, evaluate=False),
    "max": lambda a, b: sympy.Max(a, b, evaluate=False),
}
_MAX_NESTING = 100
_LENGTH_RANGE = 16.0
"""A fitted length that has no bounds may be so many times its start, or that share of it."""
_GUESSED_RANGE = 10.0
"""Likewise for a guess, or the square of its factor. The cost of a draw grows with this range."""


class Equations(EquationsSection):
    """Ordinary differential equations, perhaps with algebraic constraints, under random and known inputs.

        Equations({"x": "v", "v": "(P - d*v - sin(x))/m"}, initial={"x": 0.5, "v": 0}, constants={"d": 0.1},
                  forcing={"P": Forcing(mean=0.5, std="size", length=0.045)})

    Any other name in a formula is one of the problem's unknowns, as `m` and `size` are here, or else a column of the
    data. The formulas are compiled to C, with their derivatives.
    """

    forcing: dict[Name, Forcing] = {}
    """The random inputs."""
    inputs: dict[Name, Any] = {}
    """Known inputs that need more than a column of the data: each an `Input`, or records or a table that holds it."""
    constants: dict[Name, Number | StatedNumber] = {}
    """Known parameters, or a `Guess` for one that the data may refine."""

    positional = ("rates",)
    if TYPE_CHECKING:

        def __init__(self, rates: Mapping[str, FormulaText], **keys: Any) -> None: ...

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        return world.size

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> SeriesSimulator:
        guesses = SeriesGuesses(problem, term, bool(self.forcing))
        with together(run.layout.world):
            model = self.dynamic_model(problem.scalars, guesses)
        lengths = [entry.length for entry in self.forcing.values()]
        if known := [name for name in problem.truth or () if name in lengths and name in model.system.constants]:
            raise InputError(f"truth.{known[0]}: a forcing's length can have a truth of its own only if it is fitted")
        return SeriesSimulator(Setup(model, term, problem, run, stream, guesses=guesses))

    def dynamic_model(self, scalars: Mapping[str, Scalar], guesses: SeriesGuesses | None = None) -> DynamicModel:
        """Its parameters are those of the `scalars` that it uses, and then its numbers that join the `guesses`."""
        guessed = self._guessed(guesses) if guesses else {}
        symbols, numbers = _Symbols(self, scalars, guessed), {name: stated(v) for name, v in self.constants.items()}
        constants = {name: value for name, value in numbers.items() if name not in guessed}
        rates, constraints = (
            {name: symbols.of(text, f"model.{key}.{name}") for name, text in table.items()}
            for key, table in (("rates", self.rates), ("constraints", self.constraints))
        )
        outputs = {name: symbols.named(name) for name in self.outputs}
        start = self._start(symbols, numbers | {name: entry.first for name, entry in scalars.items()})
        if idle := self.forcing.keys() - symbols.used:
            raise InputError(f"forcing.{min(idle)} has no effect, because no equation uses it")
        free = {name: entry for name, entry in scalars.items() if name in symbols.used}
        free |= guesses.scalars if guesses else {}
        processes = {name: self._process(name, symbols.length_of(name), free, constants) for name in self.forcing}

        held = [name for name, entry in self.inputs.items() if isinstance(entry, Input) and entry.hold]
        slopes = [slope_of(name) for name, process in processes.items() if process.parameter]
        inputs = [name for name in (*self.forcing, *slopes, *self.inputs, *symbols.undeclared) if name not in held]
        system = System.of_equations(
            rates, constraints, outputs, parameters=list(free), inputs=inputs, held=held, constants=constants
        )
        return DynamicModel(
            replace(system, outputs=[*outputs, *system.unknowns]),
            start,
            self.dt,
            self.scheme,
            free,
            measured=list(outputs or rates),
            processes=processes,
            inputs=self.inputs,
            undeclared=symbols.undeclared,
            first_row=[] if self.steady or self.forcing else [name for name in rates if name not in start.given],
        )

    def _guessed(self, guesses: SeriesGuesses) -> dict[str, str]:
        """For each key whose number is estimated, the name of the scalar."""
        names = {name: guesses.name_of(name, value, "parameter") for name, value in self.constants.items()}
        for name, entry in self.forcing.items():
            # A std that is left out makes a unit process, which the equations scale.
            for key in (key for key in ("mean", "std", "length") if key in entry.model_fields_set):
                place = f"forcing.{name}.{key}"
                names[place] = guesses.name_of(place, getattr(entry, key), "forcing")
            if length := names[f"forcing.{name}.length"]:
                scalar = guesses.scalars[length]
                reach = max(_GUESSED_RANGE, (scalar.factor or 1.0) ** 2)
                guesses.bound(length, scalar.first / reach, scalar.first * reach)
        return {key: name for key, name in names.items() if name}

    def _start(self, symbols: "_Symbols", parameters: dict[str, float]) -> Start:
        given, guesses, values = {}, {}, {name: np.float64(value) for name, value in parameters.items()}
        for name, text in self.initial.items():
            where = f"model.initial.{name}"
            if name not in self.rates and name not in self.constraints:
                raise InputError(f"{where}: '{name}' is neither a state nor an algebraic variable")
            if name in self.rates and not self.steady:
                given[name] = symbols.of(text, where, only=parameters)
            guesses[name] = float(Formula(text, parameters, where).evaluate(values))
        return Start(given, guesses)

    def _process(
        self, name: str, given: float | str, scalars: Mapping[str, Scalar], constants: Mapping[str, float]
    ) -> Process:
        entry = self.forcing[name]
        if not isinstance(given, str):
            return Process(given, entry.kernel, entry.offset)
        scalar = scalars.get(given)
        length = scalar.first if scalar else constants.get(given, 0.0)
        if length <= 0:
            raise InputError(f"forcing.{name}.length: '{given}' is no parameter with a positive value")
        if not scalar:
            return Process(length, entry.kernel, entry.offset)
        low, high = scalar.limits
        limits = low if low > 0 else length / _LENGTH_RANGE, high if high < math.inf else length * _LENGTH_RANGE
        return Process(length, entry.kernel, entry.offset, given, limits)


class _Symbols:
    """Turns formulas into SymPy, with definitions, outputs and forcings written out where they are used."""

    def __init__(self, model: Equations, unknowns: Collection[str], guessed: Mapping[str, str]) -> None:
        self._model, self._unknowns, self._guessed = model, {*unknowns, *guessed.values()}, guessed
        tables = (model.rates, model.constraints, model.definitions, model.outputs, model.constants, model.forcing)
        self._declared = Counter(name for table in (*tables, unknowns, model.inputs, [TIME]) for name in table)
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

    def length_of(self, forcing: str) -> float | str:
        """A number, or the name of a scalar or a constant."""
        length = self._guessed.get(f"forcing.{forcing}.length", stated(self._model.forcing[forcing].length))
        return self._guessed.get(length, length)

    def _statistic(self, given: Any, key: str) -> Expression:
        return sympy.Symbol(self._guessed[key]) if key in self._guessed else self.of(stated(given), key)

    def _write_out(self, name: str) -> Expression:
        model = self._model
        for key, table in (("definitions", model.definitions), ("outputs", model.outputs)):
            if name in table:
                return self.of(table[name], f"model.{key}.{name}")
        if forcing := model.forcing.get(name):
            mean, std = (self._statistic(getattr(forcing, key), f"forcing.{name}.{key}") for key in ("mean", "std"))
            draw = sympy.Symbol(name)
            if isinstance(length := self.length_of(name), str) and length in self._unknowns:
                self.used.add(length)
                draw += sympy.Symbol(length) * sympy.Symbol(slope_of(name))
            return mean + std * draw
        return sympy.Symbol(self._guessed.get(name, name))
