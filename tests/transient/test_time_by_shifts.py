"""The parts that need no mesh, against sums done the long way."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from support import taylor_order

from parinv.base.randomness import Stream
from parinv.data.signals import Signal
from parinv.pde.transient.band_rules import EnsembleRule
from parinv.pde.transient.bands import Bands
from parinv.pde.transient.nuisances import Nuisances
from parinv.pde.transient.process import WellProcess
from parinv.pde.transient.shifts import Shifts
from parinv.pde.transient.stepper import step_times
from parinv.pde.transient.windows import windows_of
from parinv.scores.rule import Rule

seeds = pytest.mark.parametrize("seed", range(4))


@seeds
@pytest.mark.parametrize("changes", [3, 400])
def test_any_mode_follows_any_signal(seed, changes):
    generator = np.random.default_rng(seed)
    signal = Signal(np.sort(generator.choice(1000, changes, replace=False)), generator.normal(1, 1, changes), 0.5)
    times, rates, shifts = np.arange(1.0, 1000, 7), 10 ** generator.uniform(-6, 5, 20), Shifts(1, 1000, True)
    lags = (times[:, None] - signal.times).clip(0)[..., None]
    exact = np.diff(signal.values, prepend=signal.before) @ (-np.expm1(-lags * rates) / rates)
    found = shifts.of_signal(signal, times) @ (1 / (shifts.values[:, None] + rates))
    assert (np.abs(found - exact).max(axis=0) < 1e-3 * np.abs(exact).max(axis=0)).all()


@seeds
def test_a_chain_follows_modes_that_turn(seed):
    generator, shifts, angles = np.random.default_rng(seed), Shifts(1, 300, False), np.geomspace(0.02, 3, 9)
    rates = 10 ** generator.uniform(-3, 3, (20, 1)) * np.exp(1j * generator.uniform(-1, 1, (20, 1)))
    steps = np.cumprod((rates - shifts.values) / (rates + shifts.values), axis=1) / (rates - shifts.values)
    exact = -np.expm1(-rates) / rates / (1 - np.exp(-rates - 1j * angles))
    assert steps @ shifts.of_frequencies(angles, 1.0).T == pytest.approx(exact, rel=5e-3)


def test_fifty_years_take_few_more_shifts_than_five():
    assert len(Shifts(1, 18250, True, is_rough=True)) <= 1.3 * len(Shifts(1, 1825, True, is_rough=True))


@seeds
def test_a_bands_mean_allows_for_the_taper_and_the_nuisances(seed):
    count, kept = 90 + seed, np.random.default_rng(seed).uniform(0.3, 0.9)
    bands = Bands(count, Nuisances(True, 30.0, True).at(np.arange(count), (0, count)), True, count)
    root = np.linalg.cholesky(toeplitz(kept ** np.arange(count + 1.0)))
    # The second well reads what the first did a time earlier.
    exact = sum(bands.pooled(np.column_stack([each[1:], each[:-1]])) for each in root.T)
    spectrum = (1 - kept**2) / np.abs(1 - kept * np.exp(-1j * bands.angles)) ** 2
    ahead, back = np.moveaxis(bands.windows * spectrum, 1, 0)
    assert (ahead + back).sum(axis=1) == pytest.approx(exact[:, 0, 0], rel=3e-3)
    assert ahead @ np.exp(1j * bands.angles) + back @ np.exp(-1j * bands.angles) == pytest.approx(
        exact[:, 0, 1], rel=2e-2
    )


@seeds
def test_gaps_get_their_conditional_means_whatever_the_levels(seed):
    generator, count, angles = np.random.default_rng(seed), 32, np.geomspace(0.01, np.pi, 40)
    mixing = np.column_stack([np.ones(40), np.exp(-1j * angles)]) / (0.3 + angles[:, None])
    law = WellProcess(mixing[:, :, None] * mixing[:, None].conj() + 0.1 * np.eye(2), angles, count)
    root = law.drawn(np.eye(2 * count).reshape(count, 2, -1)).reshape(2 * count, -1)
    series, is_gap = root @ generator.standard_normal(2 * count), generator.random(2 * count) < 0.2
    covariance = root @ root.T + 1e6 * np.tile(np.eye(2), (count, count))
    exact = covariance[is_gap][:, ~is_gap] @ np.linalg.solve(covariance[~is_gap][:, ~is_gap], series[~is_gap])
    levels = np.tile([50.0, -20.0], count)
    filled = law.filled((series + levels).reshape(count, 2, 1), is_gap.reshape(count, 2), lambda x: x - x.mean(axis=0))
    assert (filled.ravel() - levels)[is_gap] == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("kind", ["energy", "variogram", "hybrid"])
def test_the_papers_scores_have_their_slopes_in_the_spectra(kind):
    generator = np.random.default_rng(1)
    rows = generator.standard_normal((2, 30, 6)).view(complex) / 60**0.5
    first, change = rows.swapaxes(1, 2) @ rows.conj(), rows[::-1, :4].swapaxes(1, 2) @ rows[::-1, :4].conj()
    rule = EnsembleRule(Rule(kind=kind), first, list(rows), np.array([30.0, 30.0]), np.eye(3), 32, Stream(1))

    def along(step):
        value, slopes = rule(1.3 * first + step * change)
        return value, np.einsum("bij,bji->", slopes, change).real

    assert taylor_order(along, 0.0, 1.0) > 1.9
    assert 0.05 < rule.efficiency <= 1


@seeds
def test_loggers_that_come_and_go_get_windows_and_scattered_gaps_do_not(seed):
    generator, times = np.random.default_rng(seed), np.arange(2000)[:, None]
    scattered, starts = generator.random((2000, 12)) < 0.1, generator.uniform(0, 1500, 12)
    assert len(windows_of(scattered)) == 1
    is_gap = scattered | (times < starts) | (times > starts + 500)
    scored = np.concatenate([each.of(is_gap).ravel() for each in windows_of(is_gap)])
    assert scored.mean() < 0.3
    assert np.sum(~scored) > 0.85 * np.sum(~is_gap)


@seeds
def test_steps_end_at_every_change_and_grow_after_it(seed):
    generator = np.random.default_rng(seed)
    times, changes = np.sort(generator.uniform(0, 100, 30)), np.sort(generator.uniform(-10, 110, 5))
    nodes = step_times(times, changes, 2)
    assert (np.diff(nodes) > 0).all()
    assert {*changes[changes < times[-1]], times[-1]} <= {*nodes}
    assert len(nodes) < 400
