"""Objective and gradient at the paper's size, on one core, against pyadjoint with one reused direct solver.

./run python bench/darcy_speed.py [SCENARIOS...]
"""

import sys
from functools import partial
from itertools import cycle

import firedrake as fd
import numpy as np
from harness import AQUIFER, median_seconds
from taping import conditions_of, taped

from parinv.base.memory import peak_bytes
from parinv.job.execute import study_of

REPEATS = 9
CHOLMOD = {"ksp_type": "preonly", "pc_type": "cholesky", "pc_factor_mat_solver_type": "cholmod"}


def reused_solver(conditions, u, m, xi):
    trial, test, dx = fd.TrialFunction(u.function_space()), fd.TestFunction(u.function_space()), fd.dx(degree=4)
    bilinear = fd.exp(m) * fd.inner(fd.grad(trial), fd.grad(test)) * dx
    problem = fd.LinearVariationalProblem(bilinear, xi * test * dx, u, conditions, constant_jacobian=True)
    return fd.LinearVariationalSolver(problem, solver_parameters=CHOLMOD)


def at_next(objective, points):
    return objective(next(points))


def main(counts):
    studies, objectives = {}, {}
    for count in dict.fromkeys([64, *counts]):
        studies[count] = study = study_of(AQUIFER, f"scenarios={count}")
        [simulator] = study.formulation.simulators
        objectives[count] = objective = study.objective()
        point = 0.3 * study.prior.white_noise(study.run.stream.child("benchmark"))
        objective(point)
        objective.timings.seconds.clear()
        print(f"after {count} scenarios by {simulator.model.name}, the peak memory is {peak_bytes() / 1e6:.0f} MB")
    conditions = conditions_of(studies[64])
    peer = partial(taped(studies[64], partial(reused_solver, conditions)), point)
    # At the same point again, parinv would keep its factorisation.
    ours = [partial(at_next, objective, cycle([-point, point])) for objective in objectives.values()]
    peer_seconds, *seconds = median_seconds(peer, *ours, repeats=REPEATS)
    print(f"pyadjoint, 64 scenarios: {peer_seconds:.2f} s; for other counts its time is scaled")
    for (count, objective), own in zip(objectives.items(), seconds, strict=True):
        phases = (f"{name} {1e3 * total / (REPEATS + 1):.0f}" for name, total in objective.timings.seconds.items())
        print(f"{count} scenarios: {own:.3f} s, {peer_seconds * count / 64 / own:.1f} times faster")
        print("    ms:", ", ".join(phases))
    (value, gradient), (peer_value, peer_gradient) = objectives[64](point), peer()
    difference = np.linalg.norm(gradient - peer_gradient) / np.linalg.norm(gradient)
    print(f"the peer's value differs by {abs(peer_value / value - 1):.0e}, and its gradient by {difference:.0e}")


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [64, 4096, 100_000])
