"""The unconfined example's objective and gradient against pyadjoint's, along the first points of a fit.

./run python bench/nonlinear_speed.py [KEY=VALUE...]
"""

import runpy
import sys

import firedrake as fd
import numpy as np
from harness import ROOT, median_seconds
from taping import conditions_of, taped

from parinv.inference.optimiser import Variables, minimise
from parinv.job.execute import study_of

STEPS = 12
LU = {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "umfpack", "snes_rtol": 1e-10}

physics = runpy.run_path(ROOT / "examples" / "unconfined.py")["physics"]
study = study_of(ROOT / "examples" / "unconfined.toml", *sys.argv[1:], physics=physics)
objective, forms, points = study.objective(), study.formulation.simulators[0].forms, []
minimise(lambda point: points.append(point) or objective(point), Variables(0 * study.prior.mean), max_iterations=STEPS)


def solver_for(u, m, xi):
    u.assign(forms.equation.guess)
    residual = forms.equation.residual(
        u, m, study.problem.terms[0].model.forcing.mean + xi, fd.TestFunction(forms.space)
    )
    problem = fd.NonlinearVariationalProblem(
        residual, u, conditions_of(study), form_compiler_parameters={"quadrature_degree": 4}
    )
    return fd.NonlinearVariationalSolver(problem, solver_parameters=LU)


peer, ours, theirs = taped(study, solver_for), iter(points), iter(points)
own, other = median_seconds(lambda: objective(next(ours)), lambda: peer(next(theirs)), repeats=STEPS - 1)
gradient, peer_gradient = objective(points[-1])[1], peer(points[-1])[1]
scenarios = objective.summands[0].objective.scenarios
print(f"{forms.space.dim()} unknowns, {scenarios} scenarios: {own:.3f} s against {other:.3f} s")
difference = np.linalg.norm(gradient - peer_gradient) / np.linalg.norm(gradient)
print(f"{other / own:.1f} times faster; the gradients differ by {difference:.0e}")
