"""Time series on two ranks against one: alone, and beside a PDE that shares an unknown with them."""

import json

import numpy as np
import pytest
from mpi4py import MPI
from series.test_series_from_python import levels, statistics
from support import python

import parinv as pv
from parinv.base.parallel import Layout
from parinv.inference.run import Run
from parinv.problem.formulation import Formulation

TIMES = np.arange(6.0)


def fitted(comm, groups=None):
    """A gauge settles at the river's stage, on steps that are too long for its records."""
    heights = 1.2 * (1 - np.exp(-TIMES)) + np.random.default_rng(0).normal(0, 1e-3, len(TIMES))
    gauge = pv.Equations({"h": "stage - h"}, initial={"h": 0}, dt=1)
    flow = pv.Pde(
        pv.Darcy(head={"left": "stage", "right": 0}), pv.BoxMesh(cells=[3, 3]), pv.FieldForcing(std=1, length=0.5)
    )
    terms = [
        pv.Term(flow, pv.Surveys(sensors=3), 0.05, scenarios=16),
        pv.Term(gauge, {"time": TIMES, "h": heights}, pv.Known(1e-3)),
    ]
    unknowns = {"m": pv.Field(mean=0, std=0.3, range=0.8), "stage": pv.Scalar(1, std=0.5)}
    estimate = pv.fit(pv.Problem(unknowns, terms, truth={"m": "prior", "stage": 1.2}), comm=comm, groups=groups)
    return [estimate.values["stage"], estimate.posterior.std("stage"), estimate.summary["halvings"]]


def alone(comm):
    """With the scenarios shared, and then with all ranks in one group."""
    total = Formulation(statistics(comm), Run(layout=Layout.split(comm))).total()
    value, gradient = total(total.space.box.start)
    return [value, *gradient, *levels(comm, groups=1)]


def test_steps_are_halved_beside_a_pde_and_two_ranks_agree_with_one():
    stage, error, halvings = expected = fitted(MPI.COMM_SELF)
    assert error == pytest.approx(1e-3 / np.linalg.norm(1 - np.exp(-TIMES)), rel=0.02)
    assert abs(stage - 1.2) < 3 * error and halvings > 0
    mixed, plain = python(__file__, ranks=2)
    assert mixed == pytest.approx(expected, rel=1e-4)
    assert plain == pytest.approx(alone(MPI.COMM_SELF), rel=1e-6)


if __name__ == "__main__":
    numbers = [fitted(MPI.COMM_WORLD, groups=1), alone(MPI.COMM_WORLD)]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(numbers))
