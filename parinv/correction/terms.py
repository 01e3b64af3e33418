"""Terms with unknown weights, to be added to the rates of a system that is somewhat wrong.

They are parts like any other, so their tangents and reverse sweeps are compiled with the system's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy

from parinv.base.chain import Array
from parinv.dynamics.system import Part, System

_INNER_SIZE = 3.0

Formulas = tuple[dict[str, str], dict[str, str]]
"""A correction as a job would write it: what follows each rate, with its leading sign; and the definitions it needs."""


class Weight(NamedTuple):
    name: str
    size: float
    """A value at which its term is about as large as the rate that it corrects."""
    writes: str | None = None
    """The state in whose rate it stands, if that is a single one."""
    reads: str | None = None
    """Likewise the variable that it multiplies."""


@dataclass(frozen=True)
class Scales:
    """How the variables move along the uncorrected paths. They make a fit independent of the units."""

    means: Mapping[str, float]
    spreads: Mapping[str, float]
    rates: Mapping[str, float]
    """A typical rate of change of each state."""

    def size(self, name: str) -> float:
        return float(np.hypot(self.means[name], self.spreads[name]))


@dataclass(frozen=True)
class Linear:
    """d y / dt gains C y."""

    entries: Sequence[tuple[str, str]]
    """The row and column of each free entry of C."""
    scales: Scales

    @property
    def weights(self) -> list[Weight]:
        rates, size = self.scales.rates, self.scales.size
        return [Weight(f"C[{row}, {column}]", rates[row] / size(column), row, column) for row, column in self.entries]

    @property
    def part(self) -> Part:
        copies = [{"row": w.writes or "", "entry": w.name, "column": w.reads or ""} for w in self.weights]
        return Part({"row": sympy.Symbol("entry") * sympy.Symbol("column")}, copies=copies)

    def start(self, generator: np.random.Generator) -> Array:
        return np.zeros(len(self.entries))

    def formulas(self, values: Array, unused_name: Callable[[str], str]) -> Formulas:
        terms: dict[str, str] = {}
        for (row, column), value in zip(self.entries, values, strict=True):
            terms[row] = terms.get(row, "") + _term(value, column)
        return terms, {}


@dataclass(frozen=True)
class Network:
    """The rate of each state in `equations` gains Σ aₖ tanh(bₖ + wₖ · the standardised `inputs`)."""

    equations: Sequence[str]
    inputs: Sequence[str]
    units: int
    scales: Scales

    @property
    def weights(self) -> list[Weight]:
        """Unit by unit: b, w, then a."""
        return [
            weight
            for unit in range(1, self.units + 1)
            for weight in (
                Weight(f"b[{unit}]", _INNER_SIZE),
                *(Weight(f"w[{unit}, {name}]", _INNER_SIZE, reads=name) for name in self.inputs),
                *(Weight(f"a[{name}, {unit}]", 1.0, writes=name) for name in self.equations),
            )
        ]

    @property
    def part(self) -> Part:
        scales, symbol, count = self.scales, sympy.Symbol, len(self.inputs)
        shared: dict[str, str | float] = {}
        total = symbol("weight0")
        for i, name in enumerate(self.inputs):
            shared |= {f"input{i}": name, f"mean{i}": scales.means[name], f"gain{i}": 1 / scales.spreads[name]}
            total += symbol(f"weight{1 + i}") * symbol(f"gain{i}") * (symbol(f"input{i}") - symbol(f"mean{i}"))
        terms = {}
        for i, name in enumerate(self.equations):
            shared |= {f"row{i}": name, f"rate{i}": scales.rates[name]}
            terms[f"row{i}"] = symbol(f"rate{i}") * symbol(f"weight{1 + count + i}") * sympy.tanh(total)
        names = np.reshape([weight.name for weight in self.weights], (self.units, -1)).tolist()
        return Part(terms, copies=[shared | {f"weight{i}": name for i, name in enumerate(unit)} for unit in names])

    def start(self, generator: np.random.Generator) -> Array:
        """Weights at which it adds nothing."""
        inner = generator.standard_normal((self.units, 1 + len(self.inputs)))
        inner[:, 1:] /= np.sqrt(len(self.inputs))
        return np.hstack([inner, np.zeros((self.units, len(self.equations)))]).ravel()

    def formulas(self, values: Array, unused_name: Callable[[str], str]) -> Formulas:
        scales, terms, definitions = self.scales, dict.fromkeys(self.equations, ""), {}
        means, spreads = (np.array([table[name] for name in self.inputs]) for table in (scales.means, scales.spreads))
        for number, row in enumerate(values.reshape(self.units, -1), 1):
            [bias], inner, outer = np.split(row, [1, 1 + len(self.inputs)])
            unit, slopes = unused_name(f"unit{number}"), inner / spreads
            definitions[unit] = f"tanh({float(bias - slopes @ means)!r}{''.join(map(_term, slopes, self.inputs))})"
            for name, weight in zip(self.equations, outer, strict=True):
                terms[name] += _term(weight * scales.rates[name], unit)
        return terms, definitions


def variables_read(system: System) -> dict[str, set[str]]:
    """For each equation and output, the unknowns, the series and the time that stand in it."""
    moving = set(system.variables) - set(system.parameters)
    found: dict[str, set[str]] = {name: set() for name in system.unknowns}
    for part in system.parts:
        for row, term in {**part.equations, **part.outputs}.items():
            names = [symbol.name for symbol in sympy.sympify(term, strict=True).free_symbols]
            for copy in part.copies:
                found.setdefault(str(copy.get(row, row)), set()).update(moving & {copy.get(n, n) for n in names})
    return found


def _term(factor: float, name: str) -> str:
    return f" {'-' if factor < 0 else '+'} {abs(float(factor))!r}*{name}"
