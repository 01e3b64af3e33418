"""Small systems with ports, linearised about a rest that depends on named numbers, with the exact slopes in those.

The first derivatives come from the graph of the equations. Theirs come from evaluating it at a complex step, which
subtracts nothing and so is exact to rounding.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.dynamics.graph import Graph, Node, needed
from parinv.dynamics.system import Expression

_STEP = 1e-100


def _atan2(y: Any, x: Any) -> Any:
    return np.arctan2(y.real, x.real) + 1j * (x.real * y.imag - y.real * x.imag) / (x.real**2 + y.real**2)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": add,
    "*": mul,
    "inverse": np.reciprocal,
    "pow": np.power,
    "atan2": _atan2,
    "abs": lambda a: a * np.sign(a.real),
    "sign": lambda a: np.sign(a.real),
    "above": lambda a, b: 1.0 * (a.real > b.real),
    "max": lambda a, b: np.where(a.real > b.real, a, b),
    "min": lambda a, b: np.where(a.real < b.real, a, b),
    "or_zero": lambda a: np.where(np.isfinite(a), a, 0.0),
}


@dataclass(frozen=True)
class Element:
    """d state / dt = its rate, and outputs that follow from the states and the inputs."""

    inputs: Sequence[str]
    outputs: Sequence[Expression]
    rates: Mapping[str, Expression] = field(default_factory=dict)
    rest: Mapping[str, Expression] = field(default_factory=dict)
    """Of states, inputs and constants, each in terms of those before it. Any other name is one of its numbers."""
    is_read: bool = False
    """Whether the outputs' values at rest are wanted."""


class Sloped(NamedTuple):
    """Values as (copy, entry), and their derivatives as (copy, number, entry)."""

    values: Array
    slopes: Array


class LinearElement:
    """An element's matrix [[A, B], [C, D]], for many copies at once."""

    def __init__(self, element: Element) -> None:
        graph, self.states = Graph(str), list(element.rates)
        terms = [graph.of(term) for term in (*element.rates.values(), *element.outputs)]
        moved = [graph.named(name) for name in (*self.states, *element.inputs)]
        columns = [graph.push(terms, {each: graph.constant(1.0)}) for each in moved]
        entries = {(i, j): node for j, own in enumerate(columns) for i, node in enumerate(own) if node.value != 0}
        self.shape, (self.rows, self.columns) = (len(terms), len(moved)), np.array(list(entries)).T
        self._roots = [*entries.values(), *(terms[len(self.states) :] if element.is_read else ())]
        self._meanings = {graph.named(name): graph.of(value) for name, value in element.rest.items()}
        self._order: dict[Node, None] = {}
        self._schedule(self._roots)
        self._numbers = [n for n in self._order if not n.arguments and n.value is None and n not in self._meanings]
        self.names = [node.operation for node in self._numbers]
        """Of the numbers that it takes."""

    def at(self, numbers: Array, varying: NDArray[np.intp]) -> tuple[Sloped, Sloped]:
        """The entries that are not 0, and the outputs if they are read. Sloped are in the `varying` numbers."""
        stepped = np.repeat(numbers.T[..., None].astype(complex), max(len(varying), 1), axis=2)
        stepped[varying, :, range(len(varying))] += 1j * _STEP
        known: dict[Node, Any] = dict(zip(self._numbers, stepped, strict=True))
        with np.errstate(all="ignore"):
            for node in self._order:
                if node.arguments:
                    function = _OPERATIONS.get(node.operation) or getattr(np, node.operation)
                    known[node] = function(*[known[each] for each in node.arguments])
                elif node not in known:
                    known[node] = known[self._meanings[node]] if node.value is None else float(node.value)
        found = np.empty((len(numbers), max(len(varying), 1), len(self._roots)), complex)
        for place, root in enumerate(self._roots):
            found[..., place] = known[root]
        if not np.isfinite(found).all():
            raise SolveError("the equations cannot be linearised there: a derivative is not finite")
        entries, outputs = np.split(found, [len(self.rows)], axis=2)
        return tuple(Sloped(each[:, 0].real, each[:, : len(varying)].imag / _STEP) for each in (entries, outputs))  # type: ignore[return-value]

    def matrices(self, entries: Array) -> Array:
        matrices = np.zeros((len(entries), *self.shape))
        matrices[:, self.rows, self.columns] = entries
        return matrices

    def _schedule(self, roots: list[Node]) -> None:
        for node in needed(roots):
            if node not in self._order:
                if node in self._meanings:
                    self._schedule([self._meanings[node]])
                self._order[node] = None
