"""A system's compiled functions, and their values at a single point."""

import ctypes
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.native import load_library
from parinv.dynamics.codegen import Code
from parinv.dynamics.system import System

_FLAGS = ("-O2", "-fno-signed-zeros", "-fno-tree-loop-distribute-patterns")
_ALIGNMENT = 64


class Linearised(NamedTuple):
    """The equations at a point."""

    values: Array
    sizes: Array
    """The size of the terms that cancel in each value, by which a residual is judged."""
    jacobian: sparse.csr_array
    """In the unknowns."""


class Kernels:
    """A *point* holds the system's `variables`."""

    def __init__(self, system: System) -> None:
        code = Code(system)
        self.system, self.pattern = system, code.pattern
        self.library = compiled(code.source)
        self.lanes = ctypes.c_int.in_dll(self.library, "lanes").value
        self.constants, self.fixed = np.array(code.constants), np.array(code.fixed, dtype=float)
        self.row_starts = np.searchsorted(self.pattern[:, 0], np.arange(len(system.unknowns) + 1)).astype(np.int32)
        self.columns = np.ascontiguousarray(self.pattern[:, 1])
        states = len(system.states)
        partners = maximum_bipartite_matching(self.matrix(np.ones(len(self.pattern)))[states:, states:], "column")
        if (partners < 0).any():
            name = system.algebraic[int(np.argmax(partners < 0))]
            raise InputError(
                f"the constraint '{name}' has no algebraic variable left to determine, so the index "
                "is above 1; put its time derivative in its place"
            )

    def linearised(self, point: Array) -> Linearised:
        size = len(self.system.unknowns)
        values, sizes, entries = (self._lanes(np.zeros(count + 1)) for count in (size, size, len(self.pattern)))
        self._call("linearise", point, values, sizes, entries)
        return Linearised(values[:-1, 0], sizes[:-1, 0], self.matrix(entries[:-1, 0]))

    def parameter_slopes(self, point: Array) -> Array:
        """The Jacobian of the equations in the parameters."""
        size = len(self.system.unknowns)
        slopes, change = np.empty((size, len(self.system.parameters))), self._lanes(np.zeros(size + 1))
        for column in range(slopes.shape[1]):
            direction = self._lanes(np.arange(len(point) + len(self.fixed)) == size + column)
            self._call("rates_push_parameters", point, direction, change)
            slopes[:, column] = change[:-1, 0]
        return slopes

    def output_slopes(self, point: Array) -> Array:
        """The Jacobian of the outputs in the unknowns."""
        outputs, rows = len(self.system.outputs), []
        for first in range(0, outputs, self.lanes):
            weights, slopes = aligned(outputs + 1, self.lanes), self._lanes(np.zeros(len(point) + len(self.fixed)))
            weights[:] = np.eye(outputs + 1, self.lanes, -first)
            self._call("observe_pull", point, weights, slopes)
            rows.append(slopes[: len(self.system.unknowns)].T)
        return np.vstack(rows)[:outputs]

    def matrix(self, entries: Array) -> sparse.csr_array:
        return sparse.csr_array((entries.copy(), self.columns, self.row_starts), shape=(len(self.row_starts) - 1,) * 2)

    def _lanes(self, values: Array) -> Array:
        lanes = aligned(len(values), self.lanes)
        lanes[:] = values[:, None]
        return lanes

    def _call(self, function: str, point: Array, *arrays: Array) -> None:
        arguments = self._lanes(np.concatenate([point, self.fixed])), self.constants, *arrays
        self.library[function](*(ctypes.c_void_p(array.ctypes.data) for array in arguments))


@cache
def packaged(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def compiled(source: str) -> ctypes.CDLL:
    return load_library(packaged("lanes.h") + source, _FLAGS)


def aligned(*shape: int) -> Array:
    """An empty array that vectors of lanes can be stored in."""
    count = int(np.prod(shape))
    spare = np.empty(count + _ALIGNMENT // 8)
    start = -spare.ctypes.data % _ALIGNMENT // 8
    return spare[start : start + count].reshape(shape)


def record(*fields: Any) -> ctypes.Structure:
    """A C struct of longs, and of pointers to arrays, functions or other records, which it keeps alive."""

    def word(field: Any) -> int:
        if isinstance(field, np.ndarray):
            return field.ctypes.data
        if isinstance(field, ctypes.Structure):
            return ctypes.addressof(field)
        return int(field) if isinstance(field, int | np.integer) else ctypes.cast(field, ctypes.c_void_p).value or 0

    struct = _struct(len(fields))(tuple(map(word, fields)))
    struct.fields = fields
    return struct


@cache
def _struct(length: int) -> type[ctypes.Structure]:
    return type("Record", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_long * length)]})
