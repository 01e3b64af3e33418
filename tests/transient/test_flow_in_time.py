"""Aquifers and equations in time: exact solutions, gradients, the two paths and the layouts."""

from dataclasses import replace

import numpy as np
import pytest
from in_time import (
    BOX,
    FIELDS,
    RAIN,
    UNITS,
    cases,
    formulated,
    hantush,
    plume,
    pumping_test_errors,
    readings,
    stressed,
    twin,
)
from mpi4py import MPI
from support import ROOT, python, taylor_order

import parinv as pv
from parinv.base import cache
from parinv.base.errors import InputError
from parinv.pde.transient.recorder import Recorder


def somewhere(formulation):
    space, stream = formulation.space, formulation.run.stream
    return 0.3 * space.white_noise(stream.child("point")), space.white_noise(stream.child("direction"))


@pytest.mark.parametrize("resistance", [np.inf, 5000])
def test_drawdown_and_recovery_follow_theis_and_hantush(resistance):
    assert pumping_test_errors(resistance).max() < 0.005


@pytest.mark.parametrize("name", cases())
def test_the_gradient_and_the_curvature(name):
    formulation = formulated(cases()[name])
    (point, direction), space, [comparison] = somewhere(formulation), formulation.space, formulation.comparisons
    for own in (space.axes(list(space.scalars)).any(axis=0), ~space.axes(list(space.scalars)).any(axis=0)):
        assert taylor_order(formulation.total().score_alone, point, own * direction, 1e-3) > 1.9
    score, (before, after) = comparison.score, (space.values(point + step * direction) for step in (-1e-5, 1e-5))
    if linear := comparison.linear(space, point):
        change = score.scored @ (score.means(after) - score.means(before)) / 2e-5
        assert linear.jacobian @ direction == pytest.approx(change, abs=1e-6 * np.abs(change).max())
        return
    of_mean = score.bands.pooled((score.course.outputs(after) - score.course.outputs(before)) / 2e-5)
    change, matrices = (score.spectra.at(after) - score.spectra.at(before)) / 2e-5, score.spectra.at(after)
    ratios = np.linalg.solve(matrices, change)
    exact = score.bands.counts @ np.einsum("bii->b", ratios @ ratios + 2 * np.linalg.solve(matrices, of_mean)).real
    assert np.sum((comparison.curvature(space, point) @ direction) ** 2) == pytest.approx(exact, rel=0.25)


def test_a_reading_soon_after_the_start_is_right_however_late_the_next():
    times, well = np.array([2, 62, 122, 182]) / 1440, {"name": "P", "x": 0, "y": 0, "rate": 800, "radius": 1}
    pde = pv.Pde(pv.Darcy(head={"outer": 0}, storage=2e-4, pumping=[well]), pv.OutlineMesh(radius=5000, size=3000))
    problem = pv.Problem({"m": pv.Field(mean="ln(450)", uniform=True)}, [pv.Term(pde, readings([(30, 0)], times))])
    made = pv.simulate(problem, comm=MPI.COMM_SELF).tables["observations"]["drawdown"].to_numpy(float)
    assert made == pytest.approx(hantush(30, times, 800, 450, 2e-4), rel=0.005)


def test_each_test_reads_a_dated_rate_on_its_own_clock_and_held_out_records_share_a_lone_one(tmp_path):
    (rates := tmp_path / "rates.csv").write_text(
        "date,rate\n2020-01-01,100\n2020-01-03,0\n2021-01-01,300\n2021-01-03,0\n"
    )
    plan = readings([(300, 500)], [f"{year}-01-0{day}" for year in (2020, 2021) for day in (1, 2)]).assign(
        test=list("aabb")
    )

    def problem(rate, data, **term):
        darcy = pv.Darcy(
            head={"left": 0}, storage=1e-3, units=UNITS, pumping=[{"name": "P", "x": 500, "y": 500, "rate": rate}]
        )
        return pv.Problem({"m": FIELDS["m"]}, [pv.Term(pv.Pde(darcy, BOX), data, 1e-6, **term)])

    made = pv.simulate(problem(str(rates), plan), comm=MPI.COMM_SELF).tables["observations"]["drawdown"].to_numpy(float)
    assert made[3] == pytest.approx(3 * made[1], rel=2e-3)
    assert formulated(problem({"a": 100}, plan[:2], held_out=plan[:2].drop(columns="test"))).held_out[0].tests == ["a"]
    with pytest.raises(InputError, match=r"rate\.c: there is no such test; there are a, b"):
        formulated(problem({"a": 100, "c": 300}, plan))


def test_the_papers_scores_keep_what_the_known_stresses_tell():
    darcy = pv.Darcy(
        head={"left": 20}, storage=0.02, pumping=[{"name": "P", "x": 500, "y": 500, "rate": pv.Guess(500, factor=3)}]
    )
    problem = twin(darcy, RAIN, 100, unknowns={"m": FIELDS["m"]}, score=pv.Rule(kind="energy"))
    estimate = pv.fit(replace(problem, truth={"m": "prior", "pumping.P.rate": 1500}), comm=MPI.COMM_SELF)
    assert estimate.values["pumping.P.rate"] == pytest.approx(1500, abs=3 * estimate.posterior.std("pumping.P.rate"))


def test_steps_converge_to_the_shifts():
    def heads(**solver):
        plan = readings([(250, 300), (600, 700)], np.arange(1.0, 17), "head")
        term = pv.Term(pv.Pde(stressed(head={"left": 20}), BOX, solver=pv.Solver(**solver)), plan)
        problem = pv.Problem(FIELDS, [term], truth={"m": "prior", "s": "prior"})
        return pv.simulate(problem, comm=MPI.COMM_SELF).tables["observations"]["head"].to_numpy(float)

    exact = heads()
    coarse, fine = (np.abs(heads(path="steps", substeps=n) - exact).max() / np.ptp(exact) for n in (1, 2))
    assert fine < min(coarse / 2.5, 2e-3)


def test_the_adjoint_is_the_same_with_room_for_two_steps(monkeypatch):
    def gradient():
        formulation = formulated(twin(stressed(), duration=4, path="steps"))
        return formulation.total().score_alone(somewhere(formulation)[0])[1]

    roomy = gradient()
    monkeypatch.setattr(cache, "BUDGET", 2 * 16 * 13**2)
    assert gradient() == pytest.approx(roomy, rel=1e-7, abs=1e-7)


def test_a_chain_of_shifts_agrees_with_steps_where_the_wind_blows():
    formulation = formulated(twin(plume, RAIN, 30, unknowns={"m": FIELDS["m"]}))
    [simulator] = formulation.simulators
    by_steps = simulator.recorder(simulator.loggers, simulator.forms.forcing)
    by_chain = Recorder(simulator, simulator.loggers, simulator.forms.forcing, by_steps.lattice, formulation.run.layout)
    by_chain.takes_steps, expected = False, by_steps.means(simulator.truth)
    rises = expected - np.repeat(expected[::30], 30)
    assert by_chain.means(simulator.truth) == pytest.approx(expected, abs=0.005 * np.ptp(rises))


def test_layouts_agree():
    found = python(ROOT / "tests" / "in_time_ranks.py", ranks=2)
    assert max(found["objective"].values()) < 1e-8, found
    assert max(found["fit"].values()) < 1e-4, found
