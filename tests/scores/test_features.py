import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, taylor_order

from parinv.job.execute import study_of
from parinv.scores import features as f

ROCOF = f.Composed([f.Phase(), f.BlockMeans(3), f.Differences(2, 0.3)])
FEATURES = {
    "window": f.Window(2, 9),
    "magnitude": f.Magnitude(),
    "phase": f.Phase(),
    "angle": f.Unwrapped(),
    "means": f.BlockMeans(4),
    "first differences": f.Differences(1, 0.1),
    "second differences": f.Differences(2, 0.1),
    "standardised": f.Standardised(np.array([1.0, 2.0]), np.array([3.0, 4.0])),
    "pooled": f.Pooled(5, 5),
    "overlapping": f.Pooled(6, 4),
    "stacked": f.Stacked([([1, 0], ROCOF), ([0, 1], f.Composed([f.Magnitude(), f.BlockMeans(3)])), ([1], f.Window(9))]),
}


@pytest.mark.parametrize("name", FEATURES)
def test_pullbacks_have_order_two(name):
    random = np.random.default_rng(0)
    block = random.normal(size=(3, 23, 2))

    def function(block):
        values, pull_back = FEATURES[name](block)
        return np.sin(values).sum(), pull_back(np.cos(values))

    assert taylor_order(function, block, random.normal(size=block.shape), 1e-5) == pytest.approx(2, abs=0.1)


@given(st.floats(-3, 3), st.floats(-8, 8), st.floats(-1, 1), st.sets(st.integers(0, 89), max_size=3))
def test_rocof_is_the_acceleration_of_a_phasor_through_whole_turns_and_gaps(angle, speed, acceleration, gaps):
    times = 0.1 * np.arange(90)
    phasor = 2 * np.exp(1j * (angle + speed * times + acceleration * times**2 / 2))
    block = np.stack([phasor.real, phasor.imag], axis=1)[None]
    block[0, list(gaps)] = np.nan
    rocof = ROCOF(block)[0].ravel()
    lost = {gap // 3 - back for gap in gaps for back in range(3)} & set(range(28))
    assert set(np.flatnonzero(np.isnan(rocof))) == lost
    assert rocof[~np.isnan(rocof)] == pytest.approx(acceleration, abs=1e-9)


def test_degrees_are_unwrapped_to_the_same_curve_from_any_branch():
    curve = np.linspace(-100, 900, 50)[None, :, None]
    for given_as in (curve % 360, curve + 720):
        assert f.Unwrapped(360)(given_as)[0] == pytest.approx(curve)


def test_pooling_makes_rows_of_windows():
    rows = f.Pooled(3, 2)(np.arange(16.0).reshape(2, 8, 1))[0][..., 0]
    assert rows.tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6], [8, 9, 10], [10, 11, 12], [12, 13, 14]]


def test_standardising_skips_gaps_and_survives_a_constant():
    observed = np.array([[[1.0, 5.0], [np.nan, 5.0], [3.0, 5.0]]])
    assert f.Standardised.like(observed)(observed)[0][0, ::2].tolist() == [[-1, 0], [1, 0]]


def test_pullbacks_past_their_memory_budget_are_made_again(monkeypatch):
    total = study_of(ROOT / "jobs" / "inertia.toml", "scenarios=100", "observations.batches=2").objective()
    expected = np.append(*total(np.array([12.0])))
    monkeypatch.setattr("parinv.base.cache.BUDGET", 0)
    assert np.append(*total(np.array([12.0]))) == pytest.approx(expected, rel=1e-12)
