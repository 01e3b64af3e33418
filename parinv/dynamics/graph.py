"""Expressions as a graph of shared operations, differentiated in either direction and printed as C.

Differentiating the graph keeps a derivative's cost a small multiple of the value's, which symbolic derivatives do not.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add, mul

import sympy

from parinv.base.errors import InputError
from parinv.dynamics.system import Expression


@dataclass(frozen=True, eq=False)
class Node:
    """`operation` is an operator, a function of lanes.h, or with no `arguments` a C expression."""

    graph: "Graph"
    number: int
    operation: str
    arguments: tuple["Node", ...] = ()
    value: float | None = None

    def __add__(self, other: "Node | float") -> "Node":
        a, b = self._ordered(other)
        return b if a.value == 0 else a if b.value == 0 else self.graph.node("+", a, b)

    def __mul__(self, other: "Node | float") -> "Node":
        a, b = self._ordered(other)
        for factor, rest in ((a, b), (b, a)):
            if factor.value in (0, 1):
                return rest if factor.value else factor
            if factor.value is not None and rest.value is not None:
                return self.graph.constant(factor.value * rest.value)
        return self.graph.node("*", a, b)

    def __neg__(self) -> "Node":
        return self * -1.0

    def __sub__(self, other: "Node") -> "Node":
        return self + -other

    def __abs__(self) -> "Node":
        return self.then("abs") if self.value is None else self.graph.constant(abs(self.value))

    def then(self, function: str, *others: "Node") -> "Node":
        return self.graph.node(function, self, *others)

    def _ordered(self, other: "Node | float") -> list["Node"]:
        pair = self, other if isinstance(other, Node) else self.graph.constant(other)
        return sorted(pair, key=lambda node: node.number)


def _inverse_square_sum(y: Node, x: Node) -> Node:
    return (x * x + y * y).then("inverse")


# The partial derivatives of f = function(a, b). Where one is infinite, as sqrt's at 0, it is taken as 0.
_PARTIALS: dict[str, Callable[..., list[Node]]] = {
    "+": lambda f, a, b: [f.graph.constant(1.0)] * 2,
    "*": lambda f, a, b: [b, a],
    "inverse": lambda f, a: [-(f * f)],
    "sqrt": lambda f, a: [f.then("inverse").then("or_zero") * 0.5],
    "pow": lambda f, a, b: [(b * a.then("pow", b + -1.0)).then("or_zero"), (f * a.then("log")).then("or_zero")],
    "abs": lambda f, a: [a.then("sign")],
    "sign": lambda f, a: [f.graph.constant(0.0)],
    "exp": lambda f, a: [f],
    "log": lambda f, a: [a.then("inverse")],
    "sin": lambda f, a: [a.then("cos")],
    "cos": lambda f, a: [-a.then("sin")],
    "tan": lambda f, a: [f * f + 1.0],
    "asin": lambda f, a: [(-(a * a) + 1.0).then("sqrt").then("inverse").then("or_zero")],
    "acos": lambda f, a: [-(-(a * a) + 1.0).then("sqrt").then("inverse").then("or_zero")],
    "atan": lambda f, a: [(a * a + 1.0).then("inverse")],
    "atan2": lambda f, y, x: [x * _inverse_square_sum(y, x), -y * _inverse_square_sum(y, x)],
    "sinh": lambda f, a: [a.then("cosh")],
    "cosh": lambda f, a: [a.then("sinh")],
    "tanh": lambda f, a: [-(f * f) + 1.0],
    "max": lambda f, a, b: [a.then("above", b), -a.then("above", b) + 1.0],
    "min": lambda f, a, b: [b.then("above", a), -b.then("above", a) + 1.0],
}


class Graph:
    """Equal operations on equal arguments are one node. Nodes are numbered in an order fit to compute them."""

    def __init__(self, leaf: Callable[[str], str]) -> None:
        """`leaf` gives the C that reads a name."""
        self._leaf = leaf
        self._nodes: dict[tuple[str, tuple[Node, ...]], Node] = {}
        self._translated: dict[Expression, Node] = {}

    def node(self, operation: str, *arguments: Node, value: float | None = None) -> Node:
        key = operation, arguments
        return self._nodes.setdefault(key, Node(self, len(self._nodes), operation, arguments, value))

    def constant(self, value: float) -> Node:
        if not math.isfinite(value):
            raise InputError("a constant in the equations is not a finite real number")
        return self.node(f"splat({float(value) + 0.0!r})", value=value)

    def named(self, name: str) -> Node:
        return self.node(self._leaf(name))

    def of(self, expression: Expression) -> Node:
        expression = sympy.sympify(expression, strict=True)
        if expression not in self._translated:
            self._translated[expression] = self._translate(expression)
        return self._translated[expression]

    def push(self, roots: list[Node], seeds: Mapping[Node, Node]) -> list[Node]:
        """The change of each root, given that of some leaves."""
        changes, zero = dict(seeds), self.constant(0.0)
        for node in needed(roots):
            if any(argument in changes for argument in node.arguments):
                changes[node] = sum((slope * changes[a] for a, slope in _partials(node) if a in changes), zero)
        return [changes.get(root, zero) for root in roots]

    def pull(self, weighted: Iterable[tuple[Node, Node]]) -> dict[Node, Node]:
        """The derivative of Σ root × weight in every node that it depends on."""
        slopes: dict[Node, Node] = {}
        zero = self.constant(0.0)
        for root, weight in weighted:
            slopes[root] = slopes.get(root, zero) + weight
        for node in reversed(needed(slopes)):
            for argument, slope in _partials(node):
                slopes[argument] = slopes.get(argument, zero) + slopes[node] * slope
        return {node: slope for node, slope in slopes.items() if slope is not zero}

    def sizes(self, roots: list[Node]) -> list[Node]:
        """For each root, what its rounding error is a few units in the last place of, however its terms cancel."""
        sizes: dict[Node, Node] = {}
        for node in needed(roots):
            cancelling = any(sizes[argument] is not abs(argument) for argument in node.arguments)
            if not node.arguments or (node.operation in ("*", "inverse", "sqrt") and not cancelling):
                sizes[node] = abs(node)
                continue
            terms = [abs(slope) * sizes[argument] for argument, slope in _partials(node) if argument.value is None]
            sizes[node] = reduce(add, terms if terms and node.operation == "*" else [*terms, abs(node)])
        return [sizes[root] for root in roots]

    def _translate(self, expression: Expression) -> Node:
        if expression.is_Symbol:
            return self.named(expression.name)
        if expression.is_number:
            return self.constant(float(expression) if expression.is_real else math.nan)
        if expression.is_Pow:
            return _power(self.of(expression.base), self.of(expression.exp))
        arguments = [self.of(argument) for argument in expression.args]
        if expression.is_Add or expression.is_Mul:
            return reduce(add if expression.is_Add else mul, arguments)
        function = expression.func.__name__.lower()
        if function in ("min", "max"):
            return reduce(lambda a, b: a.then(function, b), arguments)
        if function not in _PARTIALS or isinstance(expression, sympy.core.function.AppliedUndef):
            raise InputError(f"the function {expression.func.__name__} cannot be compiled")
        return self.node(function, *arguments)


def statements(additions: list[tuple[str, Node]]) -> list[str]:
    """C that adds each node to its place, as soon as it is known so that it need not wait in a register."""
    places: dict[Node, list[str]] = {}
    for place, node in additions:
        if node.value != 0:
            places.setdefault(node, []).append(place)
    lines = []
    for node in needed(places):
        names = [f"v{argument.number}" for argument in node.arguments]
        if node.operation in ("+", "*"):
            code = f" {node.operation} ".join(names)
        else:
            code = f"v_{node.operation}({', '.join(names)})" if names else node.operation
        lines.append(f"const vec v{node.number} = {code};")
        lines += [f"{place} += v{node.number};" for place in places.get(node, ())]
    return lines


def _power(base: Node, exponent: Node) -> Node:
    power = exponent.value
    if power is None or abs(power) > 64 or (2 * power) % 1:
        return base.then("pow", exponent)
    if power < 0:
        return _power(base, -exponent).then("inverse")
    result = base.then("sqrt") if power % 1 else base.graph.constant(1.0)
    for bit in reversed(f"{int(power):b}"):
        result, base = result * base if bit == "1" else result, base * base
    return result


def _partials(node: Node) -> list[tuple[Node, Node]]:
    slopes = _PARTIALS[node.operation](node, *node.arguments) if node.arguments else []
    return list(zip(node.arguments, slopes, strict=True))


def needed(roots: Iterable[Node]) -> list[Node]:
    found, waiting = set(), list(roots)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting.extend(node.arguments)
    return sorted(found, key=lambda node: node.number)
