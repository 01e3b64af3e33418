"""How often the 90% interval holds the truth, on records that are simulated without parinv.

./run python bench/series_coverage.py CASE [--seeds 200] [--first 1]
"""

import argparse
from collections import Counter

import numpy as np
from scipy.signal import fftconvolve, lfilter

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT


def noisy_first_row(rng, is_corrected=False):
    """A decay whose initial value is known only from its first reading."""
    time = np.linspace(0, 6, 61)
    records = {"time": time, "x": 2 * np.exp(-0.7 * time) + rng.normal(0, 0.02, len(time))}
    model, unknowns = pv.Equations({"x": "-k*x"}, dt=0.05, scheme="rk4"), {"k": pv.Scalar(1.5, bounds=(0.1, 5))}
    if is_corrected:
        model, unknowns["C"] = pv.Corrected(model, by="C"), pv.Correction(kind="parameters")
    return pv.Problem(unknowns, [pv.Term(model, records, 0.02)]), {"k": 0.7}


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
    return pv.Problem({"f0": pv.Scalar(1)}, [term]), {"f0": 0.0}


def swings(rng, batches=200, step=0.005):
    """The starter's machine with m = 1 and d = 0.4, by the midpoint rule, under white noise that is smoothed."""
    kernel = np.exp(-2 * (np.arange(-0.6, 0.6, step / 2) / 0.2) ** 2)
    white = rng.normal(size=(2 * round(10 / step) + len(kernel), batches))
    power = 0.5 + 0.1 * fftconvolve(white, kernel[:, None] / np.linalg.norm(kernel), "valid", axes=0)

    def rates(state, power):
        return np.array([state[1], power - 0.4 * state[1] - 5 * np.sin(state[0])])

    states = [np.outer([0.1, 0.0], np.ones(batches))]
    for first, middle in zip(power[:-1:2], power[1::2], strict=True):
        states.append(states[-1] + step * rates(states[-1] + step / 2 * rates(states[-1], first), middle))
    angle = np.array(states)[:: round(0.02 / step), 0].T
    batch, time = np.meshgrid(np.arange(batches), np.linspace(0, 10, angle.shape[1]), indexing="ij")
    return {"batch": batch.ravel(), "time": time.ravel(), "angle": angle.ravel() + rng.normal(0, 0.001, angle.size)}


def starter(rng, wrong_by=2.0, noise=0.001, scheme=None):
    """The forcing's size and its length are each guessed too large or too small, by the toss of a coin."""
    std, length = np.array([0.1, 0.2]) * wrong_by ** rng.choice([-1, 1], 2)
    model = pv.Equations(
        {"angle": "speed", "speed": "(P - d*speed - 5*sin(angle))/m"},
        initial={"angle": 0.1, "speed": 0},
        forcing={"P": pv.Forcing(mean=0.5, std=std, length=length)},
        dt=0.02,
        scheme=scheme,
    )
    unknowns = {"m": pv.Scalar(2, bounds=(0.2, 5)), "d": pv.Scalar(1, bounds=(0.05, 3))}
    truth = {"m": 1.0, "d": 0.4, "forcing.P.std": 0.1, "forcing.P.length": 0.2, "observations.noise": 0.001}
    return pv.Problem(unknowns, [pv.Term(model, swings(rng), noise)]), truth


CASES = {
    "noisy-first-row": noisy_first_row,
    "noisy-first-row-corrected": lambda rng: noisy_first_row(rng, is_corrected=True),
    "slow-process": slow_process,
    "slow-and-short": lambda rng: slow_process(rng, length=900),
    "quick-process": lambda rng: slow_process(rng, rate=0.5),
    "noise-left-out": lambda rng: starter(rng, wrong_by=1.0, noise=0.0, scheme="trapezoid"),
    "guessed-forcing": starter,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=1)
    options, rows, outcomes = parser.parse_args(), [], []
    for seed in range(options.first, options.first + options.seeds):
        problem, truth = CASES[options.case](np.random.default_rng(seed))
        summary = pv.fit(problem, seed=seed).summary
        rows.append([(summary["parameters"][name] - truth[name], summary["standard_errors"][name]) for name in truth])
        verdict = summary.get("verification", {}).get("calibration")
        outcomes.append((summary["status"], verdict, f"{summary.get('readings_set_aside', 0)} set aside"))
        print(f"seed {seed}:", *outcomes[-1], *(f"{error:.3g}/{stated:.3g}" for error, stated in rows[-1]), flush=True)
    print(f"{options.case}, {len(rows)} seeds:", dict(Counter(each for outcome in outcomes for each in outcome)))
    for name, (errors, stated) in zip(truth, np.transpose(rows, (1, 2, 0)), strict=True):
        print(
            f"{name}: {np.mean(np.abs(errors) <= NINETY_PERCENT * stated):.1%} inside, bias {errors.mean():.2g}, "
            f"RMS error {np.sqrt(np.mean(errors**2)):.3g}, RMS standard error {np.sqrt(np.mean(stated**2)):.3g}"
        )
