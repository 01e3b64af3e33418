"""How often the 90% interval holds the truth, on records that are simulated without parinv.

./run python bench/series_coverage.py CASE [--seeds 200] [--first 1]
"""

import argparse

import numpy as np
from scipy.signal import lfilter

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT


def noisy_first_row(rng):
    """A decay whose initial value is known only from its first reading."""
    time = np.linspace(0, 6, 61)
    records = {"time": time, "x": 2 * np.exp(-0.7 * time) + rng.normal(0, 0.02, len(time))}
    term = pv.Term(pv.Equations({"x": "-k*x"}, dt=0.05, scheme="rk4"), records, 0.02)
    return pv.Problem({"k": pv.Scalar(1.5, bounds=(0.1, 5))}, [term]), "k", 0.7


def slow_process(rng, rate=0.0155, length=3600):
    """One record, cut into batches that are no longer than its memory."""
    kept = np.exp(-1 / 2)
    forcing = lfilter([3.2 * np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=length + 1000))
    path = lfilter([0.5, 0.5], [1 + rate / 2, rate / 2 - 1], forcing)[1000:]
    noise = {"P": pv.Forcing(std=3.2, length=2, kernel="ornstein-uhlenbeck")}
    model = pv.Equations(
        {"w": f"P - {rate}*w"}, outputs={"f": "f0 + w"}, initial={"w": 0}, forcing=noise, dt=1, scheme="trapezoid"
    )
    term = pv.Term(model, {"time": np.arange(length), "f": path}, cut=True, window=(200, 260))
    return pv.Problem({"f0": pv.Scalar(1)}, [term]), "f0", 0.0


CASES = {
    "noisy-first-row": noisy_first_row,
    "slow-process": slow_process,
    "slow-and-short": lambda rng: slow_process(rng, length=900),
    "quick-process": lambda rng: slow_process(rng, rate=0.5),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=1)
    options, rows = parser.parse_args(), []
    for seed in range(options.first, options.first + options.seeds):
        problem, name, truth = CASES[options.case](np.random.default_rng(seed))
        estimate = pv.fit(problem, seed=seed)
        rows.append((estimate.values[name] - truth, estimate.posterior.std(name)))
    errors, stated = np.array(rows).T
    print(f"{options.case}: {np.mean(np.abs(errors) <= NINETY_PERCENT * stated):.1%} of {len(rows)} inside")
    print(f"RMS error {np.sqrt(np.mean(errors**2)):.3g}, RMS standard error {np.sqrt(np.mean(stated**2)):.3g}")
