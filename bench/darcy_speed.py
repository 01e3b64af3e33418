"""Objective and gradient at the paper's size, on one core, against pyadjoint with one reused direct solver.

./run python bench/darcy_speed.py [SCENARIOS...]
"""

import sys
from functools import partial

import numpy as np
from harness import AQUIFER, median_seconds

from parinv.job.execute import study_of
from parinv.memory import peak_bytes

REPEATS = 9
CHOLMOD = {"ksp_type": "preonly", "pc_type": "cholesky", "pc_factor_mat_solver_type": "cholmod"}


def taped(study, objective, point):
    """The same objective and gradient, written as a Firedrake user would."""
    import firedrake as fd
    import firedrake.adjoint as adjoint

    forms, prior = study.problem.forms, study.prior
    space, forcing = forms.space, forms.forcing
    draws = forcing.fields(study.model.stream.normal(range(objective.scenarios), forcing.modes))
    forcings = [fd.Function(forms.field.function_space(), val=row) for row in draws]
    wells = fd.VertexOnlyMesh(study.domain.mesh, study.wells.points)
    readings = fd.FunctionSpace(wells, "DG", 0)
    located = wells.coordinates.dat.data_ro
    order = np.linalg.norm(located[:, None] - study.wells.points, axis=2).argmin(axis=1)
    m, xi, u = fd.Function(forms.field), fd.Function(forms.random), fd.Function(space)
    trial, test, dx = fd.TrialFunction(space), fd.TestFunction(space), fd.dx(degree=4)
    bilinear = fd.exp(m) * fd.inner(fd.grad(trial), fd.grad(test)) * dx
    problem = fd.LinearVariationalProblem(bilinear, xi * test * dx, u, forms.conditions, constant_jacobian=True)
    solver = fd.LinearVariationalSolver(problem, solver_parameters=CHOLMOD)

    def evaluate():
        m.dat.data_wo[:] = prior.parameters(point)
        solver.invalidate_jacobian()
        adjoint.continue_annotation()
        with adjoint.set_working_tape():
            control, heads = adjoint.Control(m), []
            for scenario in forcings:
                xi.assign(scenario)
                solver.solve()
                heads.append(fd.assemble(fd.interpolate(u, readings)))
            ensemble = np.array([head.dat.data_ro for head in heads])[:, np.argsort(order)]
            value, slopes = objective.score(ensemble)
            weights = [fd.Function(readings, val=slope[order]) for slope in slopes]
            linearised = sum(fd.assemble(weight * head * fd.dx) for weight, head in zip(weights, heads, strict=True))
            adjoint.pause_annotation()
            gradient = adjoint.compute_derivative(linearised, control)
        return value + 0.5 * point @ point, prior.pull_back(gradient.dat.data_ro.copy()) + point

    return evaluate


def main(counts):
    studies, objectives = {}, {}
    for count in dict.fromkeys([64, *counts]):
        studies[count] = study = study_of(AQUIFER, f"scenarios={count}")
        objectives[count] = objective = study.objective()
        point = 0.3 * study.prior.white_noise(study.run.stream("benchmark"))
        objective(point)
        objective.timings.seconds.clear()
        print(f"after {count} scenarios by {study.model.name}, the peak memory is {peak_bytes() / 1e6:.0f} MB")
    peer = taped(studies[64], objectives[64], point)
    ours = [partial(objective, point) for objective in objectives.values()]
    peer_seconds, *seconds = median_seconds(peer, *ours, repeats=REPEATS)
    print(f"pyadjoint, 64 scenarios: {peer_seconds:.2f} s; for other counts its time is scaled")
    for (count, objective), own in zip(objectives.items(), seconds, strict=True):
        phases = (f"{name} {1e3 * total / (REPEATS + 1):.0f}" for name, total in objective.timings.seconds.items())
        print(f"{count} scenarios: {own:.3f} s, {peer_seconds * count / 64 / own:.1f} times faster")
        print("    ms:", ", ".join(phases))
    (value, gradient), (peer_value, peer_gradient) = ours[0](), peer()
    difference = np.linalg.norm(gradient - peer_gradient) / np.linalg.norm(gradient)
    print(f"the peer's value differs by {abs(peer_value / value - 1):.0e}, and its gradient by {difference:.0e}")


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [64, 4096, 100_000])
