"""From a system to C. Names become numbered slots, so that none of the user's text reaches the source.

The functions read `z`, a vector of lanes for each of the system's variables, and the known numbers `c`. Each is a
sequence of loops, one over the copies of each part.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import sympy

from parinv.base.errors import InputError
from parinv.dynamics.graph import Graph, Node, statements
from parinv.dynamics.system import Binding, Expression, Part, System

_Additions = list[tuple[str, Node]]


class Code:
    """The `source` for a system, and the numbers and the Jacobian's pattern that go with it."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.slots = {name: slot for slot, name in enumerate(system.variables)}
        self.constants: list[float] = []
        self.fixed: list[float] = []
        """Numbers in further slots of z: those that take a variable's place in some copies of a part."""
        unknowns = len(system.unknowns)
        rates = self._loops(((part.equations, part.copies) for part in system.parts), system.unknowns, strict=True)
        outputs = self._loops(((part.outputs, part.copies) for part in _observed_parts(system)), system.outputs)
        watched = {str(row): guard for row, guard in enumerate(system.guards)}
        guards = self._loops([(watched, [{}])], list(watched))

        pairs = {(row, row) for row in range(len(system.states))}
        pairs.update(pair for loop in rates for _, places in loop.slopes() for pair in places if max(pair) < unknowns)
        self.pattern = np.array(sorted(pairs), dtype=np.int32).reshape(-1, 2)
        """The row and column of each entry of the Jacobian, row by row."""
        entries = {pair: entry for entry, pair in enumerate(sorted(pairs))}

        functions = [
            *_map("rates", rates, unknowns),
            *_map("observe", outputs, len(system.outputs)),
            *(_map("guards", guards, len(watched)) if guards else []),
            _function(
                "linearise(const vec *restrict z, const double *c, vec *restrict out, vec *restrict size, "
                "vec *restrict matrix)",
                [_cleared("out", unknowns), _cleared("size", unknowns), _cleared("matrix", len(entries))],
                [loop.code(loop.linearised(entries)) for loop in rates],
            ),
        ]
        self.source = "\n".join([*(loop.table() for loop in rates + outputs), *functions])

    def _loops(
        self,
        parts: Iterable[tuple[Mapping[str, Expression], Sequence[Binding]]],
        targets: Sequence[str],
        strict: bool = False,
    ) -> list["_Loop"]:
        """A term that has no place among the `targets` goes to a spare row past them."""
        rows = {name: row for row, name in enumerate(targets)}
        loops: list[_Loop] = []
        for terms, copies in parts:
            places = {name: [copy.get(name, name) for copy in copies] for name in terms}
            for target in (target for column in places.values() for target in column):
                if strict and isinstance(target, str) and target not in rows:
                    raise InputError(f"'{target}' has an equation, but is neither a state nor an algebraic variable")
            placed = [
                (
                    terms[name],
                    [rows.get(target, len(rows)) if isinstance(target, str) else len(rows) for target in column],
                )
                for name, column in places.items()
                if any(target in rows for target in column)
            ]
            if placed:
                loops.append(_Loop(self, f"{'rate' if strict else 'output'}_places{len(loops)}", placed, copies))
        return loops

    def meaning(self, name: str, copy: Binding) -> str | float:
        """The variable or the number that a local name stands for."""
        meaning = copy.get(name, name)
        if isinstance(meaning, str) and meaning not in self.slots:
            if meaning not in self.system.constants:
                raise InputError(f"the equations use '{meaning}', which is not declared")
            return self.system.constants[meaning]
        return meaning

    def slot(self, meaning: str | float) -> int:
        if isinstance(meaning, str):
            return self.slots[meaning]
        self.fixed.append(meaning)
        return len(self.slots) + len(self.fixed) - 1


class _Loop:
    """The terms of one part, and a table of the places that each copy reads and writes."""

    def __init__(
        self, code: Code, name: str, terms: list[tuple[Expression, list[int]]], copies: Sequence[Binding]
    ) -> None:
        self._code, self._name, self._copies = code, name, copies
        self._columns: dict[tuple[int, ...], int] = {}
        self._slots: dict[str, list[int]] = {}
        self._unknowns = len(code.system.unknowns)
        self.graph = Graph(self._read)
        self._roots = [self.graph.of(term) for term, _ in terms]
        self._rows = [rows for _, rows in terms]

    def value(self) -> _Additions:
        return self._to_rows("out", self._roots)

    def pushed(self, with_unknowns: bool) -> _Additions:
        seeds = {leaf: self.graph.node(f"in[{self._index(slots)}]") for leaf, slots in self._varied(with_unknowns)}
        return self._to_rows("out", self.graph.push(self._roots, seeds))

    def pulled(self, with_unknowns: bool) -> _Additions:
        weights = [self.graph.node(f"in[{self._index(rows)}]") for rows in self._rows]
        slopes = self.graph.pull(zip(self._roots, weights, strict=True))
        return [
            (f"out[{self._index(slots)}]", slopes[leaf])
            for leaf, slots in self._varied(with_unknowns)
            if leaf in slopes
        ]

    def slopes(self) -> Iterable[tuple[Node, list[tuple[int, int]]]]:
        """Each derivative of a term in an unknown, with its row and column in every copy."""
        leaves = [(leaf, slots) for leaf, slots in self._varied(True) if min(slots) < self._unknowns]
        for root, rows in zip(self._roots, self._rows, strict=True):
            slopes = self.graph.pull([(root, self.graph.constant(1.0))])
            yield from ((slopes[leaf], list(zip(rows, slots, strict=True))) for leaf, slots in leaves if leaf in slopes)

    def linearised(self, entries: Mapping[tuple[int, int], int]) -> _Additions:
        matrix = [
            (f"matrix[{self._index([entries.get(pair, len(entries)) for pair in places])}]", slope)
            for slope, places in self.slopes()
        ]
        return self.value() + self._to_rows("size", self.graph.sizes(self._roots)) + matrix

    def code(self, additions: _Additions) -> str:
        body = "\n        ".join(statements(additions))
        if len(self._copies) == 1:
            return f"    {{\n        {body}\n    }}"
        head = f"for (int i = 0; i < {len(self._copies)}; i++) {{\n        const int *k = {self._name}[i];"
        return f"    {head}\n        {body}\n    }}"

    def table(self) -> str:
        """Call it last: writing the functions adds its columns."""
        if len(self._copies) == 1:
            return ""
        rows = ",\n".join("{" + ",".join(map(str, row)) + "}" for row in zip(*self._columns, strict=True))
        return f"static const int {self._name}[][{len(self._columns)}] = {{\n{rows}}};"

    def _read(self, name: str) -> str:
        code = self._code
        meanings = [code.meaning(name, copy) for copy in self._copies]
        if any(isinstance(meaning, str) for meaning in meanings):
            slots = [code.slot(meaning) for meaning in meanings]
            self._slots[f"z[{self._index(slots)}]"] = slots
            return f"z[{self._index(slots)}]"
        first = len(code.constants)
        code.constants.extend(map(float, meanings))
        return f"splat(c[{first}{' + i' if len(meanings) > 1 else ''}])"

    def _index(self, column: list[int]) -> str:
        if len(column) == 1:
            return str(column[0])
        return f"k[{self._columns.setdefault(tuple(column), len(self._columns))}]"

    def _varied(self, with_unknowns: bool) -> list[tuple[Node, list[int]]]:
        """The leaves that are a parameter, or an unknown, in some copy."""
        varied = range(0 if with_unknowns else self._unknowns, self._unknowns + len(self._code.system.parameters))
        return [
            (self.graph.node(leaf), slots) for leaf, slots in self._slots.items() if any(s in varied for s in slots)
        ]

    def _to_rows(self, array: str, nodes: list[Node]) -> _Additions:
        return [(f"{array}[{self._index(rows)}]", node) for rows, node in zip(self._rows, nodes, strict=True)]


def _observed_parts(system: System) -> list[Part]:
    """The parts, and one more that copies out the outputs which are plain variables."""
    defined = {copy.get(name, name) for part in system.parts for copy in part.copies for name in part.outputs}
    plain = [{"x": name} for name in system.outputs if name not in defined]
    return [*system.parts, Part(outputs={"x": sympy.Symbol("x")}, copies=plain)]


def _map(name: str, loops: list[_Loop], rows: int) -> list[str]:
    """A function, its tangent and its pullback; the last two also for the parameters alone."""

    def bodies(additions: Callable[[_Loop, bool], _Additions], with_unknowns: bool) -> list[str]:
        return [loop.code(added) for loop in loops if (added := additions(loop, with_unknowns))]

    start, linear = "const vec *restrict z, const double *c", "const vec *restrict in, vec *restrict out"
    cleared = [_cleared("out", rows)]
    functions = [_function(f"{name}({start}, vec *restrict out)", cleared, [loop.code(loop.value()) for loop in loops])]
    for suffix, with_unknowns in (("", True), ("_parameters", False)):
        functions += [
            _function(f"{name}_push{suffix}({start}, {linear})", cleared, bodies(_Loop.pushed, with_unknowns)),
            _function(f"{name}_pull{suffix}({start}, {linear})", [], bodies(_Loop.pulled, with_unknowns)),
        ]
    return functions


def _cleared(array: str, count: int) -> str:
    """Where the loop is unrolled, the compiler turns each first addition into a plain store."""
    unrolled = max(count, 1) if count <= 256 else 4
    return f"#pragma GCC unroll {unrolled}\n    for (int i = 0; i < {count}; i++) {array}[i] = splat(0);"


def _function(signature: str, preamble: list[str], bodies: list[str]) -> str:
    return "\n".join([f"void {signature} {{", *preamble, *bodies, "}"])
