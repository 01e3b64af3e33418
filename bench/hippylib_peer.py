"""The other half of against_hippylib.py, which runs in hIPPYlib's environment.

Each scenario is a solve of one PDEVariationalProblem, as in the paper. The prior is parinv's, as a dense matrix, whose
cost is negligible beside the solves.
"""

import sys
import time

import dolfin as dl
import hippylib as hp
import numpy as np

given = dict(np.load(sys.argv[1]))
dl.parameters["form_compiler"]["quadrature_degree"] = 4
dl.set_log_active(False)
mesh, editor = dl.Mesh(), dl.MeshEditor()
editor.open(mesh, "triangle", 2, 2)
editor.init_vertices(len(given["points"]))
editor.init_cells(len(given["cells"]))
for number, point in enumerate(given["points"]):
    editor.add_vertex(number, point)
for number, cell in enumerate(given["cells"]):
    editor.add_cell(number, cell.astype(np.uintp))
editor.close()

heads, fields = dl.FunctionSpace(mesh, "CG", 2), dl.FunctionSpace(mesh, "CG", 1)
order, xi, ends = dl.dof_to_vertex_map(fields), dl.Function(fields), "on_boundary && (near(x[1], 0) || near(x[1], 1))"
problem = hp.PDEVariationalProblem(
    [heads, fields, heads],
    lambda u, m, p: (dl.exp(m) * dl.inner(dl.grad(u), dl.grad(p)) - xi * p) * dl.dx,
    dl.DirichletBC(heads, dl.Expression("x[1]", degree=1), ends),
    dl.DirichletBC(heads, dl.Constant(0), ends),
    is_fwd_linear=True,
)
sensors = hp.assemblePointwiseObservation(heads, given["wells"])
covariance = given["root"][:, order].T @ given["root"][:, order]
precision, mean, forcings = np.linalg.inv(covariance), given["mean"][order], given["forcings"][:, order]


class Model:
    """What hIPPYlib's BFGS asks of a model. The scenarios' states are kept here, not in its state vector."""

    def __init__(self):
        self.states = [problem.generate_state() for _ in forcings]

    def generate_vector(self, component):
        return problem.generate_parameter()

    def solveFwd(self, out, x):
        for state, forcing in zip(self.states, forcings, strict=True):
            xi.vector().set_local(forcing)
            problem.solveFwd(state, [state, x[1], None])

    def cost(self, x):
        members = np.array([(sensors * state).get_local() for state in self.states])
        centred, residual = members - members.mean(axis=0), given["readings"] - members.mean(axis=0)
        spread = np.cov(members.T) + given["noise"] ** 2 * np.eye(len(residual))
        inverse = np.linalg.inv(spread)
        weighted, offset = inverse @ residual, x[1].get_local() - mean
        self.slopes = centred @ (inverse - np.outer(weighted, weighted)) / (len(members) - 1) - weighted / len(members)
        misfit, prior = (residual @ weighted + np.linalg.slogdet(spread)[1]) / 2, offset @ precision @ offset / 2
        return misfit + prior, prior, misfit

    def solveAdj(self, out, x):
        """Done with the gradient, a scenario at a time."""

    def evalGradientParameter(self, x, gradient):
        total = precision @ (x[1].get_local() - mean)
        adjoint, load, weights = problem.generate_state(), problem.generate_state(), sensors * self.states[0]
        for state, slope in zip(self.states, self.slopes, strict=True):
            weights.set_local(-slope)
            sensors.transpmult(weights, load)
            problem.solveAdj(adjoint, [state, x[1], None], load)
            problem.evalGradientParameter([state, x[1], adjoint], gradient)
            total += gradient.get_local()
        gradient.set_local(total)
        return np.sqrt(total @ covariance @ total)

    def solve(self, step, gradient):
        """The prior's covariance, as the first inverse Hessian."""
        step.set_local(covariance @ gradient.get_local())


model, start = Model(), problem.generate_parameter()
start.set_local(mean)
model.solveFwd(None, [None, start])  # compiles the forms
model.cost([None, start])
model.evalGradientParameter([None, start], problem.generate_parameter())
options = hp.BFGS_ParameterList()
options["abs_tolerance"], options["rel_tolerance"], options["print_level"] = 1e-3, 0.0, -1
solver, started = hp.BFGS(model, options), time.perf_counter()
solver.solve([None, start, None], model)
print(f"hIPPYlib: {time.perf_counter() - started:.1f} s, {solver.it} iterations, objective {solver.final_cost:.6f}")
