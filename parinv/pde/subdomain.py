"""The unknowns of a definite matrix that one rank can eliminate by itself."""

import ctypes
import shlex
import weakref
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import petsctools
from petsc4py import PETSc
from scipy import sparse
from scipy.linalg import lapack

from parinv.base.chain import Array
from parinv.base.native import load_library
from parinv.pde.geometry import Indices

_WIDTHS = (1, 8, 32)
"""So many right-hand sides are solved for at once."""


class Subdomain:
    """For matrices with these `rows` and `columns` in one triangle. The unknowns past the `inner` are its border.

    `places` tell where each unknown is in a right-hand side, or −1 if it is in none.
    """

    def __init__(self, rows: Indices, columns: Indices, inner: int, places: Indices) -> None:
        self._inner, self._handle, order = inner, _call("create", inner), np.arange(len(places))
        weakref.finalize(self, _call, "release", self._handle)
        is_inner = np.maximum(rows, columns) < inner
        _check(_call("order", self._handle, *_lower(rows[is_inner], columns[is_inner], inner)[1:], order))
        self._places, positions = places[order].astype(np.int64), np.argsort(order)
        self._entries, *self._pattern = _lower(positions[rows], positions[columns], len(places))
        _check(_call("analyse", self._handle, len(places), *self._pattern))

    def factor(self, values: Array) -> Array:
        """The lower triangle of what is left on the border. It raises `LinAlgError` or `MemoryError`."""
        corner = np.zeros((len(self._places) - self._inner,) * 2)
        _check(_call("factor", self._handle, *self._pattern, values[self._entries], corner))
        # Backwards, the product of a lower triangle with its transpose is the one that LAPACK has.
        return lapack.dlauum(corner.T, lower=True, overwrite_c=True)[0].T[::-1, ::-1] if corner.size else corner

    def eliminated(self, block: Array) -> tuple[list[Array], Array]:
        """The work so far, and the loads that are left on the border, as (unknowns, sides)."""
        panels, done = [], 0
        while (left := len(block) - done) > 0:
            panels.append(np.empty((len(self._places), next((each for each in _WIDTHS if each >= left), _WIDTHS[-1]))))
            done += self._substitute(False, block[done:], panels[-1])
        return panels, np.hstack([each[self._inner :] for each in panels])[:, : len(block)]

    def complete(self, panels: list[Array], on_border: Array, solution: Array) -> None:
        done = 0
        for each in panels:
            own = on_border[:, done : done + each.shape[1]]
            each[self._inner :, : own.shape[1]] = own
            done += self._substitute(True, solution[done:], each)

    def _substitute(self, is_back: bool, block: Array, panel: Array) -> int:
        rows, width = block[: panel.shape[1]], panel.shape[1]
        _call("substitute", self._handle, is_back, self._places, *rows.shape, rows, width, panel)
        return width


def add_at(whole: Array, rows: Indices, columns: Indices, part: Array) -> None:
    places = (each.astype(np.int64) for each in (rows, columns))
    _call("add_at", *part.shape, np.ascontiguousarray(part), *places, whole.shape[1], whole)


def _lower(rows: Indices, columns: Indices, size: int) -> tuple[Indices, Indices, Indices]:
    """By columns: the entries' numbers, where each column starts, and their rows."""
    places = np.maximum(rows, columns), np.minimum(rows, columns)
    pattern = sparse.csc_array((np.arange(len(rows)), places), (size, size))
    return pattern.data, pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)


def _check(status: int) -> None:
    if status:
        raise np.linalg.LinAlgError if status > 0 else MemoryError


def _call(name: str, *arguments: Any) -> int:
    assert all(each.flags.c_contiguous for each in arguments if isinstance(each, np.ndarray))
    words = (each.ctypes.data if isinstance(each, np.ndarray) else int(each) for each in arguments)
    return int(getattr(_library(), name)(*map(ctypes.c_int64, words)))


@cache
def _library() -> ctypes.CDLL:
    built_with = petsctools.get_petscvariables()
    flags = shlex.split(f"{built_with['PETSC_CC_INCLUDES']} {built_with['SUITESPARSE_LIB']}")
    source = files(__package__).joinpath("subdomain.c").read_text(encoding="utf-8")
    # Another PETSc in the same place may bring another CHOLMOD, for which the library must be compiled again.
    library = load_library(f"{source}\n/* PETSc {PETSc.Sys.getVersion()} */", tuple(flags))
    library.create.restype = ctypes.c_int64
    return library
