"""The gradient of Σᵢ a(m; uᵢ, pᵢ) for many pairs of functions, at the price of one small assembly.

On one cell with basis φ, the sum is Σₐ a(m; φₐ, ψₐ) with ψₐ = Σᵢ uᵢ[a] pᵢ. So the pairs are first multiplied out
into one small matrix for each cell, and Firedrake then sees as many pairs as a cell has basis functions.
"""

import ctypes

import firedrake as fd
import numpy as np
import ufl
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.native import load_library
from parinv.pde.algebra import multiply
from parinv.pde.forms import Forms

_SOURCE = """
void accumulate(long cells, long pairs, long stride, const int *restrict dofs,
                const double *restrict states, const double *restrict adjoints, double *restrict products)
{
    /* A few pairs at a time, so that the rows being read stay in the cache from one cell to the next. */
    for (long first = 0; first < pairs; first += 16) {
        const long last = first + 16 < pairs ? first + 16 : pairs;
        for (long cell = 0; cell < cells; cell++) {
            const int *own = dofs + cell * N;
            double sum[N][PADDED] = {{0}};
            for (long pair = first; pair < last; pair++) {
                const double *u = states + pair * stride, *p = adjoints + pair * stride;
                double row[PADDED] = {0};
                for (int a = 0; a < N; a++) row[a] = u[own[a]];
                for (int b = 0; b < N; b++) {
                    const double weight = p[own[b]];
                    #pragma omp simd
                    for (int a = 0; a < PADDED; a++) sum[b][a] += weight * row[a];
                }
            }
            for (int b = 0; b < N; b++)
                for (int a = 0; a < N; a++) products[(cell * N + b) * N + a] += sum[b][a];
        }
    }
}
"""


class Contraction:
    """`form` is Σᵢ a(m; uᵢ, pᵢ) over the pairs in the sums last published, for the bilinear form a."""

    def __init__(self, forms: Forms, bilinear: ufl.Form) -> None:
        space, components = forms.space, forms.space.block_size
        nodes = space.cell_node_map().values
        dofs = (nodes[:, :, None] * components + np.arange(components)).reshape(len(nodes), -1)
        self._dofs, size = np.ascontiguousarray(dofs, dtype=np.intc), dofs.shape[1]
        self._with_halo = halo_matrix(space) if space.comm.size > 1 else None
        self._kernel = load_library(f"#define N {size}\n#define PADDED {-(-size // 4) * 4}\n{_SOURCE}").accumulate
        self._kernel.argtypes = [ctypes.c_long] * 3 + [ctypes.c_void_p] * 4

        scalar = space.ufl_element().sub_elements[0] if space.value_shape else space.ufl_element()
        element = fd.TensorElement(fd.BrokenElement(scalar), shape=(*space.value_shape, size))
        broken = fd.FunctionSpace(space.mesh(), element)
        basis, self._products = fd.Function(broken), fd.Function(broken)
        self._nodes = broken.cell_node_map().values
        basis.dat.data_wo[self._nodes] = np.eye(size).reshape(-1, *element.reference_value_shape)
        test, trial = bilinear.arguments()
        self.form: ufl.Form = sum(
            ufl.replace(bilinear, {trial: basis[..., a], test: self._products[..., a]}) for a in range(size)
        )

    def no_sums(self) -> Array:
        return np.zeros((*self._dofs.shape, self._dofs.shape[1]))

    def add(self, sums: Array, states: Array, adjoints: Array) -> None:
        if self._with_halo:
            states, adjoints = multiply(self._with_halo, states), multiply(self._with_halo, adjoints)
        arrays = self._dofs, np.ascontiguousarray(states), np.ascontiguousarray(adjoints), sums
        self._kernel(len(self._dofs), *states.shape, *(array.ctypes.data for array in arrays))

    def publish(self, sums: Array) -> None:
        products = self._products.dat.data_wo
        products[self._nodes] = sums.reshape(*self._nodes.shape, *products.shape[1:])


def halo_matrix(space: fd.FunctionSpace) -> PETSc.Mat:
    """Takes owned values to owned and neighbouring ones."""
    columns = space.dof_dset.lgmap.indices
    sizes = (len(columns), None), (space.dof_dset.size * space.block_size, None)
    starts = np.arange(len(columns) + 1, dtype=PETSc.IntType)
    return PETSc.Mat().createAIJ(sizes, csr=(starts, columns, np.ones(len(columns))), comm=space.comm)
