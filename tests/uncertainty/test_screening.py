"""Readings that the others contradict are set aside and named, and good ones are kept."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from aquifers import TWIN, run
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import ROOT, python

import parinv as pv
from parinv.base.chain import Moments
from parinv.job.execute import study_of
from parinv.uncertainty.screening import outliers

WELLS = ROOT / "tests/faults/wells"
PLACES = np.linspace(0, 1, 30)
SMOOTH = Moments(3 * PLACES, np.exp(-(np.subtract.outer(PLACES, PLACES) ** 2) / 0.1) + 0.05**2 * np.eye(30))


def draws(rng, count, size=1.0):
    return SMOOTH.mean + size * rng.normal(size=(count, 30)) @ np.linalg.cholesky(SMOOTH.covariance).T


@pytest.mark.parametrize("size", [0.2, 1, 10])
def test_few_clean_files_lose_a_reading_however_wrong_the_size_of_the_covariance(size):
    rng = np.random.default_rng(0)
    assert np.mean([bool(outliers(draws(rng, 3, size), SMOOTH)) for _ in range(300)]) <= 0.03


@pytest.mark.parametrize(("error", "most"), [(-5.0, 2), (9999.0, 5), (1e30, 5)])
@given(st.data())
def test_bad_readings_do_not_hide_each_other(error, most, data):
    bad = data.draw(st.sets(st.integers(0, 29), min_size=1, max_size=most))
    readings = draws(np.random.default_rng(1), 2)
    readings[0, ::3], truth = np.nan, readings[1].copy()
    readings[1, list(bad)] += error
    found = outliers(readings, SMOOTH)
    assert [(each.batch, each.output) for each in found] == [(1, well) for well in sorted(bad)]
    assert [each.expected for each in found] == pytest.approx(truth[sorted(bad)], abs=1.0)


def with_reading(folder, reading):
    wells = pd.read_csv(WELLS / "wells.csv")
    wells.loc[3, "head_1"] = reading
    wells.to_csv(folder / "typed.csv", index=False)
    return f"observations.file={folder / 'typed.csv'}"


@pytest.mark.parametrize("reading", [128.211, 1182.11, 0, 9999])
def test_a_mistyped_head_is_named_before_any_fit(tmp_path, reading):
    found = study_of(WELLS / "job.toml", with_reading(tmp_path, reading)).check()
    [row] = found.tables["set_aside"].itertuples()
    assert (row.name, row.survey, row.observed) == ("W4", "head_1", reading)
    assert row.expected == pytest.approx(118.2, abs=1)
    assert any("well W4 in 'head_1'" in finding and "line 5" in finding for finding in found.findings)


def test_the_fit_is_that_without_the_reading_even_if_the_mean_is_derived(tmp_path):
    quick = ("model.mesh.cells=[8,6]", "uncertainty.enabled=false", "prior={ range = 2000 }")
    typo, blank = (study_of(WELLS / "job.toml", with_reading(tmp_path, each), *quick).invert() for each in (9999, None))
    assert (typo.summary["readings_set_aside"], blank.summary["readings_set_aside"]) == (1, 0)
    for key in ("rmse", "prior_rmse", "objective", "verification"):
        assert typo.summary[key] == blank.summary[key]


def test_without_screening_the_reading_is_fitted_and_still_named(tmp_path):
    made = run("simulate", tmp_path, TWIN[0], "observations.sensors=150", out="data").tables["observations"]
    made.loc[6, "head"] += 3
    made.to_csv(tmp_path / "wells.csv", index=False)
    settings = ("observations.file=wells.csv", "observations.screen=false", "uncertainty.enabled=false")
    found = run("invert", tmp_path, *settings)
    assert found.tables["predictions"]["observed"].tolist() == pytest.approx(made["head"].tolist())
    assert any(finding.startswith("Check well 7 in 'head'") for finding in found.findings)


def set_aside(comm, groups=None):
    wells = pd.read_csv(WELLS / "wells.csv").assign(head_1=lambda table: table.head_1.mask(table.index == 3, 0))
    flow, mesh = pv.Darcy(head={"left": "river", "right": "100 + y/1000"}), pv.BoxMesh(cells=[6, 4], to=[4000, 3000])
    term = pv.Term(pv.Pde(flow, mesh, pv.FieldForcing(mean=2e-4, std=1e-4, length=1000)), wells, 0.05)
    unknowns = {"m": pv.Field(mean=4.6), "river": pv.Scalar(120, std=5)}
    problem = pv.Problem(unknowns, [term], optimiser=pv.Optimiser(max_iterations=1))
    return pv.fit(problem, comm=comm, groups=groups).tables["set_aside"].set_index("name")["expected"].to_dict()


@pytest.mark.parametrize("groups", [1, 2])
def test_two_ranks_set_the_same_aside(groups):
    alone = set_aside(MPI.COMM_SELF)
    assert list(alone) == ["W4"] and python(__file__, groups, ranks=2) == pytest.approx(alone, rel=1e-8)


if __name__ == "__main__":
    found = set_aside(MPI.COMM_WORLD, int(sys.argv[1]))
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
