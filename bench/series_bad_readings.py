"""What one bad reading in forty does to a fit of time series, on records that are simulated without parinv.

./run python bench/series_bad_readings.py CASE [--seeds 200] [--first 1]
"""

import argparse

import numpy as np
from scipy.signal import lfilter

import parinv as pv

TIMES = np.linspace(0, 6, 40)


def decay(rng):
    """One path, which starts from its first reading. Its noise is left out."""
    model = pv.Equations({"x": "-k*x"}, dt=0.05, scheme="rk4")
    return model, {}, 2 * np.exp(-0.7 * TIMES) + rng.normal(0, 0.02, len(TIMES))


def lag(rng):
    """The same decay under a random push."""
    step = TIMES[1] / 10
    kept, lost = np.exp(-step / 0.5), np.exp(-0.7 * step)
    push = lfilter([0.2 * np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=891))[500:]
    path = lfilter([0, (1 - lost) / 0.7], [1, -lost], push)[::10] + 2 * np.exp(-0.7 * TIMES)
    forcing = {"P": pv.Forcing(std=0.2, length=0.5, kernel="ornstein-uhlenbeck")}
    model = pv.Equations({"x": "P - k*x"}, initial={"x": 2}, forcing=forcing, dt=0.08, scheme="trapezoid")
    return model, {"noise": 0.02}, path + rng.normal(0, 0.02, len(TIMES))


def fitted(model, keys, readings, seed):
    term = pv.Term(model, {"time": TIMES, "x": readings}, **keys)
    estimate = pv.fit(pv.Problem({"k": pv.Scalar(1.5, bounds=(0.1, 5))}, [term]), seed=seed)
    aside = estimate.tables.get("set_aside")
    return estimate.values["k"] - 0.7, [] if aside is None else aside["observed"].tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=(cases := {"decay": decay, "lag": lag}))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=1)
    options, rows = parser.parse_args(), []
    for seed in range(options.first, options.first + options.seeds):
        rng = np.random.default_rng(seed)
        model, keys, clean = cases[options.case](rng)
        dirty, row = clean.copy(), rng.integers(len(TIMES))
        dirty[row] += rng.choice([-1, 1]) * clean.std() * np.exp(rng.uniform(np.log(3), np.log(1000)))
        (clean_error, lost), (error, named) = (fitted(model, keys, each, seed) for each in (clean, dirty))
        rows.append((clean_error, error, bool(lost), named == [dirty[row]]))
        if not rows[-1][3]:
            print(f"seed {seed}: row {row} reads {dirty[row]:.3g}; set aside {named}; k is off by {error:.2g}")
    clean_errors, errors, lost, named = np.transpose(rows)
    print(f"{options.case}: named in {named.sum():.0f} of {len(rows)}; {lost.sum():.0f} clean files lose a reading")
    print(f"RMS error {np.sqrt(np.mean(errors**2)):.3g}, and {np.sqrt(np.mean(clean_errors**2)):.3g} from clean files")
