"""Small aquifers and equations in time."""

import numpy as np
import pandas as pd
from firedrake import FunctionSpace, as_vector, dot, dx, exp, grad, inner
from mpi4py import MPI
from scipy.integrate import quad

import parinv as pv
from parinv.base.parallel import Layout
from parinv.inference.run import Run
from parinv.pde import Equation
from parinv.problem.formulation import Formulation

BOX = pv.BoxMesh(cells=[6, 6], upper=[1000, 1000])
UNITS = {"length": "m", "time": "d"}
FIELDS = {"m": pv.Field(mean="ln(100)", std=0.5, range=600), "s": pv.Field(mean="ln(0.02)", std=0.5, range=600)}
RAIN = pv.FieldForcing(mean=1e-3, std=3e-3, length=500)


def formulated(problem, comm=MPI.COMM_SELF, groups=1):
    return Formulation(problem, Run(1, Layout.split(comm, groups)))


def stressed(**changes):
    """Every kind of stress varies, and every kind of number is a guess."""
    brook = {"name": "brook", "line": [[700, 0], [800, 1000]], "conductance": pv.Guess(1.0)}
    stated = {
        "head": {"left": [[0, 20.0], [6, 20.5]], "top": pv.Guess(20.0, std=1)},
        "leakage": {"resistance": pv.Guess(5000), "head": [[0, 20.0], [3, 21.0]]},
        "rivers": [brook | {"stage": [[0, 19.0], [4, 20.0], [12, 19.0]]}],
        "pumping": [
            {"name": "P1", "x": 400, "y": 500, "rate": [[0, 100], [10, 0]]},
            {"name": "P2", "x": 300, "y": 200, "rate": pv.Guess(50)},
        ],
    }
    return pv.Darcy(**(stated | {"storage": "s", "units": UNITS} | changes))


def plume(domain):
    def residual(c, m, xi, v, q):
        return (200 * exp(m - 4.6) * inner(grad(c), grad(v)) + (dot(as_vector([3, 1]), grad(c)) - xi - q) * v) * dx

    space, fixed = FunctionSpace(domain.mesh, "CG", 1), {"left": 0.0, "bottom": 0.0}
    inputs = {"q": [[3, 1e-3], [9, 0]]}
    return Equation(space, residual, fixed, unknowns=["q"], storage=lambda c, m, v, q: c * v * dx, inputs=inputs)


def twin(physics, forcing=None, duration=16, path="auto", missing=0.0, unknowns=FIELDS, **term):
    data = pv.Surveys(sensors=4, duration=duration, interval=duration / 32 if not forcing else 1, missing=missing)
    pde = pv.Pde(physics, BOX, forcing or pv.FieldForcing(mean=1e-3), pv.Solver(path=path, substeps=1))
    return pv.Problem(unknowns, [pv.Term(pde, data, 0.01, **term)], truth=dict.fromkeys(unknowns, "prior"))


def cases():
    levels = pv.RecordErrors(offset=0.1)
    unconfined = stressed(
        bottom=10, drains=[{"name": "ditch", "line": [[0, 800], [900, 900]], "stage": 19.9, "conductance": 1}]
    )
    conductivity = FIELDS | {"m": pv.Field(mean="ln(10)", std=0.5, range=600)}
    layers = pv.Darcy(
        head={"left": 20},
        degree=1,
        storage=pv.Guess(0.02),
        layers=[{"leakance": pv.Guess(1e-3)}, {"storage": pv.Guess(1e-3)}],
        pumping=[{"name": "P", "x": 400, "y": 500, "rate": 100, "layer": 2}],
    )
    return {
        "shifts": twin(stressed(), errors=levels),
        "steps": twin(unconfined, duration=4, unknowns=conductivity, errors=levels),
        "layers": twin(layers, RAIN, 200, unknowns={"m": FIELDS["m"], "m_2": FIELDS["m"]}),
        "loggers": twin(stressed(), RAIN, 60, missing=0.1, errors=levels),
        "unconfined loggers": twin(
            pv.Darcy(head={"left": 20}, bottom=10, storage="s"), RAIN, 40, unknowns=conductivity
        ),
        "plume": twin(plume, RAIN, 30, unknowns={"m": FIELDS["m"]}),
    }


def readings(points, times, quantity="drawdown"):
    """A plan, for `simulate`."""
    rows = [(f"W{n}", x, y, time, np.nan) for n, (x, y) in enumerate(points) for time in times]
    return pd.DataFrame(rows, columns=["name", "x", "y", "time", quantity])


def hantush(distance, times, rate, transmissivity, storage, resistance=np.inf):
    """Theis's, with no leakage."""

    def well_function(u):
        return quad(
            lambda y: np.exp(-np.exp(y) - distance**2 / (4 * transmissivity * resistance) / np.exp(y)), np.log(u), 5
        )[0]

    values = [well_function(distance**2 * storage / (4 * transmissivity * t)) if t > 0 else 0.0 for t in times]
    return rate / (4 * np.pi * transmissivity) * np.array(values)


def pumping_test_errors(resistance, path="auto", substeps=2):
    """The relative errors of four decades of drawdowns from u = 1 on, and of as many of recovery, at 30 m."""
    rising = np.geomspace(1e-4, 1, 17)
    times, leakage = np.append(rising, 1 + rising), {"resistance": resistance} if resistance < np.inf else None
    well = {"name": "P", "x": 0, "y": 0, "rate": [[0, 800], [1, 0]]}
    darcy = pv.Darcy(head={"outer": 0}, storage=2e-4, leakage=leakage, pumping=[well])
    pde = pv.Pde(darcy, pv.OutlineMesh(radius=50000, size=20000), solver=pv.Solver(path=path, substeps=substeps))
    problem = pv.Problem({"m": pv.Field(mean="ln(450)", uniform=True)}, [pv.Term(pde, readings([(30, 0)], times))])
    made = pv.simulate(problem, comm=MPI.COMM_SELF).tables["observations"]["drawdown"].to_numpy(float)
    exact = hantush(30, times, 800, 450, 2e-4, resistance) - hantush(30, times - 1, 800, 450, 2e-4, resistance)
    return np.abs(made / exact - 1)
