"""The gradient of a · (K x + M y) for every pair of rows of some blocks, with no assembly for any of them.

The derivatives of K and M in each vertex's value are small matrices on the patch of cells around it.
"""

from collections.abc import Collection, Sequence

import firedrake as fd
import numpy as np
import ufl
from scipy.sparse import csr_array

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.pde.algebra import multiply
from parinv.pde.contraction import halo_matrix
from parinv.pde.forms import Forms

_PIECE = 256
"""Vertices at a time, so that what is gathered for them stays in the cache."""


class Variations:
    """It leaves out how a nonlinear equation's state moves its operator, so it serves curvatures and not gradients."""

    def __init__(self, forms: Forms, scalars: Collection[str]) -> None:
        self._forms, self._scalars, space, mesh = forms, scalars, forms.space, forms.domain.mesh
        nodes, self._corners = space.cell_node_map().values, forms.domain.space.cell_node_map().values
        self._dofs = (nodes[:, :, None] * space.block_size + np.arange(space.block_size)).reshape(len(nodes), -1)
        self._halos = [halo_matrix(each) for each in (space, forms.domain.space)] if mesh.comm.size > 1 else None
        self._size, self._vertices = (len(each.dof_dset.lgmap.indices) for each in (space, forms.domain.space))
        keys = self._corners[:, :, None].astype(np.int64) * self._size + self._dofs[:, None]
        members, slots = np.unique(keys, return_inverse=True)
        owners = members // self._size
        places = np.arange(len(members)) - np.searchsorted(owners, owners)
        self._patches = np.zeros((self._vertices, places.max() + 1), int)
        self._patches[owners, places] = members % self._size
        self._slots = (owners * self._patches.shape[1] + places)[slots.reshape(keys.shape)]

        self._corner = fd.Function(fd.FunctionSpace(mesh, fd.BrokenElement(forms.domain.space.ufl_element())))
        scalar = fd.BrokenElement(space.ufl_element().sub_elements[0] if space.value_shape else space.ufl_element())
        broken = fd.FunctionSpace(mesh, fd.VectorElement(scalar, dim=space.block_size) if space.value_shape else scalar)
        self._assemblers = {
            (name, side): forms.assembler(_on(broken, fd.derivative(form, function, self._corner)), mat_type="aij")
            for side, form in enumerate((forms.jacobian, forms.mass))
            for name, function in forms.unknowns.items()
            if function in form.coefficients()
        }
        self._first_rows = broken.cell_node_map().values[:, 0] // nodes.shape[1]

    def update(self) -> None:
        """At the forms' parameters and state."""
        self._tensors = {key: self._stacked(key) for key in self._assemblers}

    def rows(self, adjoints: Sequence[Array], states: Sequence[Sequence[Array]]) -> dict[str, Array]:
        """Minus the gradient by name, as (adjoints, states, entries), summed over a list of blocks of adjoints.

        Each of those has two blocks of states: for K, and for M.
        """
        forms, shape = self._forms, (len(adjoints[0]), len(states[0][0]))
        left = np.stack([self._whole(each).T for each in adjoints], axis=1)
        rights = [np.stack([self._whole(each[side]).T for each in states], axis=1) for side in (0, 1)]
        found: dict[str, Array] = {}
        for (name, side), tensor in self._tensors.items():
            rows, right = np.empty((self._vertices, *shape)), rights[side].reshape(self._size, -1)
            for first in range(0, self._vertices, _PIECE):
                patches = self._patches[first : first + _PIECE]
                pushed = tensor[first * patches.shape[1] :][: patches.size] @ right
                gathered = left[patches].reshape(len(patches), -1, shape[0]).transpose(0, 2, 1)
                np.matmul(gathered, pushed.reshape(len(patches), -1, shape[1]), out=rows[first : first + _PIECE])
            found[name] = found.get(name, 0.0) - self._owned(name, rows.reshape(self._vertices, -1).T).reshape(
                *shape, -1
            )
        if forms.exchanges.scalars and (slopes := forms.exchanges.slopes_in_scalars()).any():
            read = [
                (forms.exchanges.read(a), forms.exchanges.read(x)) for a, (x, _) in zip(adjoints, states, strict=True)
            ]
            for name, slope in zip(forms.exchanges.scalars, slopes.T, strict=True):
                found[name] = found.get(name, 0.0) - np.sum([(a * slope) @ x.T for a, x in read], axis=0)[..., None]
        return found

    def _stacked(self, key: tuple[str, int]) -> csr_array:
        """From a function to the derivative of its image, on each vertex's patch in turn."""
        count, blocks = self._dofs.shape[1], []
        corners = self._corner.function_space().cell_node_map().values
        for corner in corners.T:
            self._corner.dat.data_wo[:] = 0.0
            self._corner.dat.data[corner] = 1.0
            blocks.append(
                self._assemblers[key]().petscmat.getValuesCSR()[2].reshape(-1, count, count)[self._first_rows]
            )
        values = np.stack(blocks, axis=1)
        places = (
            np.broadcast_to(each, values.shape).ravel() for each in (self._slots[..., None], self._dofs[:, None, None])
        )
        return csr_array((values.ravel(), tuple(places)), (self._patches.size, self._size))

    def _whole(self, block: Array) -> Array:
        return multiply(self._halos[0], block) if self._halos else block

    def _owned(self, name: str, rows: Array) -> Array:
        if name in self._scalars:
            return summed(self._forms.domain.comm, rows.sum(axis=1, keepdims=True))
        return multiply(self._halos[1], rows, transpose=True) if self._halos else rows


def _on(space: fd.FunctionSpace, form: ufl.Form) -> ufl.Form:
    form = ufl.algorithms.expand_derivatives(form)
    return ufl.replace(
        form, dict(zip(form.arguments(), (fd.TestFunction(space), fd.TrialFunction(space)), strict=True))
    )
