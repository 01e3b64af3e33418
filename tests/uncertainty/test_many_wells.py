"""Many wells are condensed to the combinations that show above the noise, and tell as much that way."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from aquifers import job_in
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import python

from parinv.base.chain import Moments
from parinv.base.progress import Progress
from parinv.job.execute import Request, execute
from parinv.pde import condensed
from parinv.scores import DawidSebastiani
from parinv.scores.condensed import pooled_along

SETTINGS = ('truth.field="prior"', "observations.sensors=160", "observations.noise=0.2", "model.mesh.cells=[4,4]")


@given(st.integers(0, 1000), st.integers(1, 4), st.sampled_from([0.0, 0.2, 0.8]), st.sampled_from([1.0, 0.3]))
def test_the_coefficients_give_the_score_of_all_outputs(seed, batches, missing, weight):
    random = np.random.default_rng(seed)
    axes, root = random.normal(size=(3, 12)), random.normal(size=(3, 2))
    observed, mean, noise = random.normal(size=(batches, 12)), random.normal(size=12), random.uniform(0.1, 2, 12)
    observed[:, 1:][random.random((batches, 11)) < missing] = np.nan
    score, shift = DawidSebastiani(observed, np.sqrt(noise)), random.normal(size=3)
    whole, _ = score.of_moments(Moments(mean + shift @ axes, axes.T @ root @ root.T @ axes))

    _, misfit, covariance, rest = pooled_along(axes, score.patterns(), Moments(mean, root @ root.T), noise, weight)
    cost = (misfit - shift) @ np.linalg.solve(covariance, misfit - shift) + np.linalg.slogdet(covariance)[1]
    assert rest + cost / 2 == pytest.approx(weight * batches * whole, abs=1e-4)


def fitted(folder, world):
    request = Request("invert", folder / "job.toml", folder / f"on-{world.size}", SETTINGS, groups=1)
    summary = execute(request, world, Progress(speaks=False), report=False).summary
    return [summary["log_evidence"], summary["parameters"], summary["standard_errors"]]


def test_condensed_wells_on_two_ranks_give_the_posterior_of_all_wells_on_one(tmp_path):
    job_in(tmp_path)
    evidence, values, errors = fitted(tmp_path, MPI.COMM_SELF)
    (own_evidence, own_values, own_errors), counts = python(__file__, tmp_path, ranks=2)
    assert counts and max(counts) <= 80
    assert own_evidence == pytest.approx(evidence, abs=0.1) and own_errors == pytest.approx(errors, rel=0.02)
    assert all(abs(own_values[name] - values[name]) < 0.03 * errors[name] for name in values)


if __name__ == "__main__":
    condensed._FEWEST, counts, along = 30, set(), condensed.pooled_along
    condensed.pooled_along = lambda axes, *rest: counts.add(len(axes)) or along(axes, *rest)
    found = fitted(Path(sys.argv[1]), MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps([found, [*counts]]))
