"""Sparse complex matrices that share a pattern, each against a block of dense rows: (matrix, row, column)."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from parinv.base.native import load_library
from parinv.dynamics.kernels import packaged

_PIVOTING = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01, "relax": 1, "panel_size": 1}


class Sparsity(NamedTuple):
    rows: NDArray[np.intc]
    columns: NDArray[np.intc]

    def times(self, values: Any, blocks: Any, height: int) -> Any:
        """`values` has a row of entries for each matrix."""
        product = np.zeros((len(blocks), height, blocks.shape[2]), complex)
        _call("multiply", *values.shape, *self, values, blocks.shape[2], blocks.shape[1], blocks, height, product)
        return product

    def of_product(self, left: Any, right: Any) -> Any:
        """The entries of `left` × `right`ᵀ."""
        values = np.empty((len(left), len(self.rows)), complex)
        _call("sample", *values.shape, *self, values, left.shape[2], left.shape[1], left, right.shape[1], right)
        return values


class SparseLu:
    """Of square matrices whose pattern is sorted by columns. SuperLU's own solves are slow for so many columns."""

    def __init__(self, pattern: Sparsity, values: Any, size: int) -> None:
        shifts, whole = size * np.arange(len(values), dtype=np.intc)[:, None], size * len(values)
        starts = np.searchsorted((pattern.columns + shifts).ravel(), np.arange(whole + 1))
        factors = splu(sparse.csc_array((values.ravel(), (pattern.rows + shifts).ravel(), starts)), **_PIVOTING)
        self._triangles, self._orders = [(factors.L, 1), (factors.U, 0)], [factors.perm_r, factors.perm_c]

    def solve(self, blocks: Any, is_transposed: bool = False) -> Any:
        way = -1 if is_transposed else 1
        (before, after), rows = self._orders[::way], np.empty((len(self._orders[0]), blocks.shape[2]), complex)
        rows[before] = blocks.reshape(rows.shape)
        for each, is_lower in self._triangles[::way]:
            _call(
                "substitute",
                len(rows),
                each.indptr,
                each.indices,
                each.data,
                is_lower,
                is_transposed,
                rows.shape[1],
                rows,
            )
        return rows[after].reshape(blocks.shape)


def _call(name: str, *arguments: Any) -> None:
    kept = [np.ascontiguousarray(each) if isinstance(each, np.ndarray) else int(each) for each in arguments]
    assert all(isinstance(each, int) or each.dtype in (np.intc, complex) for each in kept)
    getattr(_library(), name)(*(each if isinstance(each, int) else ctypes.c_void_p(each.ctypes.data) for each in kept))


@cache
def _library() -> ctypes.CDLL:
    return load_library(packaged("rows.c"), ("-fcx-limited-range",))
