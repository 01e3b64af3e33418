"""A sparse LU whose order is chosen once, so that every lane does the same operations."""

import ctypes
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.sparse.linalg import splu

from parinv.base.chain import Array
from parinv.dynamics.kernels import compiled, packaged, record

WRITTEN_OUT = 8000
"""Up to this many operations the elimination is written out as straight code, and past it driven by tables."""


class Elimination:
    """For matrices of this `pattern`. `reliable` says how large each entry is sure to be, for the choice of pivots."""

    def __init__(self, pattern: NDArray[np.int32], reliable: Array, size: int, states: int) -> None:
        self._size = size
        self._sources = {(row, column): entry for entry, (row, column) in enumerate(pattern.tolist())}
        self._places: list[tuple[int, int]] = []
        """The row and column of each factor entry: for each pivot itself, the column below it, then its row."""
        self._steps: list[tuple[int, range, range]] = []
        self._eliminate(_pivots(pattern, reliable, size, states))
        self.length = len(self._places)
        entries = {place: entry for entry, place in enumerate(self._places)}
        self._targets = [
            entries[self._places[below][0], self._places[beside][1]]
            for _, lower, upper in self._steps
            for below, beside in product(lower, upper)
        ]
        small = self.length + len(self._targets) <= WRITTEN_OUT
        self.library = compiled(self._written_out() if small else packaged("elimination.c"))
        self.tables = self._tables()

    def _eliminate(self, pivots: list[tuple[int, int]]) -> None:
        in_row: list[set[int]] = [set() for _ in range(self._size)]
        in_column: list[set[int]] = [set() for _ in range(self._size)]
        for row, column in self._sources:
            in_row[row].add(column)
            in_column[column].add(row)
        for row, column in pivots:
            below, beside = in_column[column] - {row}, in_row[row] - {column}
            pivot = len(self._places)
            self._places += [(row, column), *((r, column) for r in sorted(below)), *((row, c) for c in sorted(beside))]
            split = pivot + 1 + len(below)
            self._steps.append((pivot, range(pivot + 1, split), range(split, len(self._places))))
            for other in below:
                in_row[other] = (in_row[other] | beside) - {column}
            for other in beside:
                in_column[other] = (in_column[other] | below) - {row}

    def _tables(self) -> ctypes.Structure:
        """The `Order` of elimination.c."""
        tables = (
            [self._sources.get(place, -1) for place in self._places],
            [*(pivot for pivot, _, _ in self._steps), self.length],
            [upper.start for _, _, upper in self._steps],
            *zip(*self._places, strict=True),
            self._targets,
        )
        return record(self._size, self.length, *(np.array(table, dtype=np.int32) for table in tables))

    def _written_out(self) -> str:
        """The functions of elimination.c, with their loops unrolled."""
        rows, columns = zip(*self._places, strict=True)
        targets = iter(self._targets)
        factor = [
            f"vec e{entry} = {f'matrix[{self._sources[place]}]' if place in self._sources else 'splat(0)'};"
            for entry, place in enumerate(self._places)
        ]
        solve, transposed = [], []
        for pivot, lower, upper in self._steps:
            factor.append(f"lu[{pivot}] = e{pivot} = 1.0 / e{pivot};")
            factor += [f"lu[{e}] = e{e} *= e{pivot};" for e in lower] + [f"lu[{e}] = e{e};" for e in upper]
            factor += [f"e{next(targets)} -= e{below} * e{beside};" for below, beside in product(lower, upper)]
            solve += [f"b{rows[e]} -= lu[{e}] * b{rows[pivot]};" for e in lower]
            transposed.append(f"b{columns[pivot]} *= lu[{pivot}];")
            transposed += [f"b{columns[e]} -= lu[{e}] * b{columns[pivot]};" for e in upper]
        for pivot, lower, upper in reversed(self._steps):
            row, column = self._places[pivot]
            solve += [f"b{row} -= lu[{e}] * x[{columns[e]}];" for e in upper]
            solve.append(f"x[{column}] = b{row} * lu[{pivot}];")
            transposed += [f"b{column} -= lu[{e}] * x[{rows[e]}];" for e in lower]
            transposed.append(f"x[{row}] = b{column};")
        loads = [f"vec b{row} = b[{row}];" for row in range(self._size)]
        solver = "(const void *order, const vec *restrict lu, vec *restrict b, vec *restrict x)"
        functions = {
            "factor(const void *order, const vec *restrict matrix, vec *restrict lu)": factor,
            f"solve{solver}": loads + solve,
            f"solve_transposed{solver}": loads + transposed,
        }
        return "".join(f"void {head} {{\n    " + "\n    ".join(body) + "\n}\n" for head, body in functions.items())


def _pivots(pattern: NDArray[np.int32], reliable: Array, size: int, states: int) -> list[tuple[int, int]]:
    """A state's pivot is its diagonal, and the constraints' have the largest product. The order limits fill."""
    rows, columns = pattern.T
    allowed = np.where(rows < states, rows == columns, columns >= states)
    # Whole numbers, because rounding can make the matching cycle.
    costs = np.round(100 * (1000 - np.log(np.clip(reliable[allowed], 1e-300, 1e300))))
    choices = sparse.csr_array((costs, (rows[allowed], columns[allowed])), shape=(size, size))
    _, partner = min_weight_full_bipartite_matching(choices)
    matched = sparse.csc_array((np.ones(len(rows)), (rows, np.argsort(partner)[columns])), shape=(size, size))
    dominant = matched + size * sparse.eye_array(size, format="csc")
    position = splu(dominant, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).perm_c
    return [(row, int(partner[row])) for row in np.argsort(position).tolist()]
