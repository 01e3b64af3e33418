"""A field study's objective and gradient by pyadjoint, written as a Firedrake user would."""

import firedrake as fd
import firedrake.adjoint as adjoint
import numpy as np

from parinv.inference.total import parameters_of


def conditions_of(study):
    """Its fixed boundaries, as Firedrake takes them."""
    forms = study.formulation.simulators[0].forms
    values = fd.Function(forms.space)
    values.dat.data[forms.boundaries.entries] = forms.boundaries.values()
    return [fd.DirichletBC(forms.space, values, forms.domain.boundary(name)) for name in forms.boundaries.names]


def taped(study, solver_for):
    """`solver_for(u, m, xi)` gives the one solver that every scenario reuses."""
    [simulator], [comparison] = study.formulation.simulators, study.formulation.comparisons
    forms, prior, forcing, objective = simulator.forms, study.prior, simulator.forms.forcing, comparison.objective
    amplitudes = forcing.amplitudes(parameters_of(forcing.statistics, simulator.start()))
    draws = forcing.fields(amplitudes * simulator.model.stream.normal(range(objective.scenarios), forcing.modes))
    forcings = [fd.Function(simulator.domain.space, val=row) for row in draws]
    wells = fd.VertexOnlyMesh(simulator.domain.mesh, simulator.wells.points)
    readings = fd.FunctionSpace(wells, "DG", 0)
    order = np.linalg.norm(wells.coordinates.dat.data_ro[:, None] - simulator.wells.points, axis=2).argmin(axis=1)
    m, xi, u = fd.Function(simulator.domain.space), fd.Function(simulator.domain.space), fd.Function(forms.space)
    solver = solver_for(u, m, xi)

    def evaluate(point):
        m.dat.data_wo[:] = prior.parameters(point)
        if isinstance(solver, fd.LinearVariationalSolver):
            solver.invalidate_jacobian()
        adjoint.continue_annotation()
        with adjoint.set_working_tape():
            control, heads = adjoint.Control(m), []
            for scenario in forcings:
                xi.assign(scenario)
                solver.solve()
                heads.append(fd.assemble(fd.interpolate(u, readings)))
            value, slopes = objective.score(np.array([head.dat.data_ro for head in heads])[:, np.argsort(order)])
            weights = [fd.Function(readings, val=objective.weight * slope[order]) for slope in slopes]
            linearised = sum(fd.assemble(weight * head * fd.dx) for weight, head in zip(weights, heads, strict=True))
            adjoint.pause_annotation()
            gradient = adjoint.compute_derivative(linearised, control)
        return objective.weight * value + 0.5 * point @ point, prior.whiten_gradients(gradient.dat.data_ro[None])[
            0
        ] + point

    return evaluate
