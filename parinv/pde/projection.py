"""Sources as finite-element functions that put the same load on every node, however narrow they are."""

import itertools
import math
from functools import reduce

import firedrake as fd
import numpy as np
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.pde.domain import Domain
from parinv.pde.geometry import Indices, Source
from parinv.pde.integration import Pieces, moments


def project(domain: Domain, space: fd.FunctionSpace, source: Source, on: int | None = None) -> fd.Function:
    """The L² projection onto a scalar Lagrange space: over the domain or, with `on`, along that boundary."""
    function = domain.function(space, source, on)
    if source.is_uniform:
        return function
    product = fd.TrialFunction(space) * fd.TestFunction(space)
    mass = fd.assemble(product * fd.dx if on is None else domain.along(on, product), mat_type="aij").petscmat
    nodes = domain.own_nodes(space, on)
    chosen = PETSc.IS().createGeneral(space.dof_dset.lgmap.indices[nodes], comm=mass.comm)
    solver = PETSc.KSP().create(mass.comm)
    solver.setOperators(mass.createSubMatrix(chosen, chosen))
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setTolerances(rtol=1e-13, atol=0.0)
    solver.setErrorIfNotConverged(True)
    values, loads = solver.getOperators()[0].createVecs()
    loads.array_w[:] = _loads(domain, space, source, on)[nodes]
    solver.solve(loads, values)
    function.dat.data[nodes] = values.array_r
    solver.destroy()
    return function


def _loads(domain: Domain, space: fd.FunctionSpace, source: Source, on: int | None) -> Array:
    """The integral of the source times the basis function of each node that this rank owns."""
    vertices, degree = domain.corners, space.ufl_element().degree()
    powers = list(itertools.combinations_with_replacement(range(domain.dimension + 1), degree))

    def monomials(barycentric: Array) -> Array:
        return reduce(np.multiply, (barycentric[..., factors] for factors in np.transpose(powers)))

    totals = moments(source, vertices, _pieces(domain, vertices, on), monomials, domain.comm)
    nodes = np.array([next(iter(node.get_point_dict())) for node in space.finat_element.fiat_equivalent.dual_basis()])
    in_basis = totals @ np.linalg.inv(monomials(np.column_stack([1 - nodes.sum(axis=1), nodes])))
    loads = space.dof_dset.layout_vec.duplicate()
    loads.zeroEntries()
    loads.setValues(space.dof_dset.lgmap.indices[space.cell_node_map().values].ravel(), in_basis.ravel(), addv=True)
    loads.assemble()
    return loads.array_r.copy()


def _pieces(domain: Domain, vertices: Array, on: int | None) -> Pieces:
    """Corners go in the order of their positions: that of their numbers depends on how the mesh is divided."""
    order: Indices = np.lexsort(vertices.transpose(2, 0, 1))
    cells: Indices = np.arange(len(vertices))
    shares = np.ones(len(vertices))
    if on is not None:
        cells, apexes, shares = domain.sides(on)
        order = order[cells][order[cells] != apexes[:, None]].reshape(-1, domain.dimension)
    corners = np.eye(domain.dimension + 1)[order]
    edges = (corners[:, 1:] - corners[:, :1]) @ vertices[cells]
    measures = np.sqrt(np.linalg.det(edges @ edges.transpose(0, 2, 1))) / math.factorial(edges.shape[1])
    return Pieces(cells, corners, shares * measures)
