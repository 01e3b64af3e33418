"""The accuracy and the cost of model corrections, for the shipped jobs as they stand.

./run python bench/corrections.py [paper] [chain] [coverage] [duffing] [tanks] [peer] [--seeds N]
"""

import argparse
import json
import time

import numpy as np
from harness import ROOT, median_seconds
from scipy.optimize import least_squares

from parinv.job.execute import study_of

CHAIN = json.loads((ROOT / "tests/chain.json").read_text())
PAPER = {"matrix": "0.01 / 0.43 / 0.49", "hybrid": "0.0093 / 0.104 / 0.15", "two-hidden": "0.051 / 0.3 / 0.67"}


def fit(job, *settings):
    """Its summary, and the processor's seconds from reading the job to the verdict."""
    started = time.process_time()
    summary = study_of(ROOT / f"jobs/{job}.toml", *settings).invert().summary
    return summary, time.process_time() - started


def show(title, fits):
    errors = np.array([[*(each.get("percent_errors") or each["validation_rmse"]).values()] for each, _ in fits])
    medians, worst = (" / ".join(f"{x:.3g}" for x in row) for row in (np.median(errors, axis=0), errors.max(axis=0)))
    spread = f" (median of {len(fits)}; worst {worst})" if fits[1:] else ""
    outcomes = {f"{each['status']}, {each['undetermined']} undetermined" for each, _ in fits}
    seconds = np.median([seconds for _, seconds in fits])
    print(f"{title}: {medians}{spread}; {seconds:.2g} s; {'; '.join(sorted(outcomes))}", flush=True)


def paper(_):
    print("Errors in %: measured / hidden / hidden initial values")
    for name, figures in PAPER.items():
        print(f"{name}, as published: {figures}")
        for method in ("adam", "proximal", "gauss-newton"):
            show(f"{name}, {method}", [fit(f"paper/evanescent-{name}", f"correction.method={method}")])
        if name != "matrix":
            show(f"{name}, proximal, no λ5", [fit(f"paper/evanescent-{name}", "correction.evanescent.lambda5=0")])
    for error in (0.001, 0.1):
        rates = {
            f"y{i}": " + ".join(f"{(1 + error) * a}*y{j}" for j, a in enumerate(row))
            for i, row in enumerate(CHAIN["A_true"])
        }
        settings = [f"model.rates.{name}={rate}" for name, rate in rates.items()]
        show(
            f"hybrid, gauss-newton, model {error:.1%} wrong",
            [fit("paper/evanescent-hybrid", "correction.method=gauss-newton", *settings)],
        )


def chain(seeds):
    show("chain, no noise", [fit("chain")])
    made = study_of(ROOT / "jobs/chain.toml").simulate().tables["observations"][["y0", "y1", "y2"]]
    noise = f"observations.noise={1e-3 * np.sqrt(np.mean(made.to_numpy() ** 2))}"
    show("chain, 0.1% noise", [fit("chain", noise, f"seed={seed + 1}") for seed in range(seeds or 20)])


def coverage(seeds):
    settings = "observations.noise=1e-3", "correction.first_row=fitted"
    fits = [fit("chain", *settings, f"seed={seed + 1}")[0] for seed in range(seeds or 200)]
    hidden, measured = np.mean([[f["hidden_coverage_90"], f["verification"]["coverage_90"]] for f in fits], axis=0)
    calibrated = sum(each["verification"]["calibration"] == "calibrated" for each in fits)
    print(f"chain, 90% intervals: {hidden:.1%} of hidden and {measured:.1%} of measured; {calibrated} calibrated")


def duffing(seeds):
    show("duffing", [fit("duffing", f"seed={seed + 1}") for seed in range(seeds or 5)])
    show("duffing, both equations corrected", [fit("duffing", "correction.equations=['x', 'v']")])


def tanks(seeds):
    show("tanks, parameters alone, volts", [fit("tanks", "correction.kind=parameters")])
    show("tanks, volts", fits := [fit("tanks", f"seed={seed + 1}") for seed in range(seeds or 5)])
    print("tanks, share in the 90% intervals:", *(f"{each['verification']['coverage_90']:.0%}" for each, _ in fits))


def peer(_):
    """The chain by SciPy's least squares on a NumPy model, with no penalty and no verdict."""
    model, mask = np.array(CHAIN["B_model"]), np.array(CHAIN["free_mask"], dtype=bool)
    initial = np.array(CHAIN["initial_states_true"])

    def paths(matrix, state):
        step = (np.eye(5) + CHAIN["dt"] * matrix).T
        return np.array([state := state @ step for _ in range(CHAIN["steps"])])

    true = paths(np.array(CHAIN["A_true"]), initial)

    def residuals(point):
        matrix = model.copy()
        matrix[mask] += point[:-6]
        return (paths(matrix, np.hstack([initial[:, :3], point[-6:].reshape(3, 2)])) - true)[..., :3].ravel()

    start = np.append(np.zeros(mask.sum()), [0.5, 1.5] * 3)
    ours, theirs = median_seconds(lambda: fit("chain"), lambda: least_squares(residuals, start, gtol=1e-14))
    print(f"chain: parinv {ours:.3g} s from job to verdict; SciPy {theirs:.3g} s for the bare fit")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (paper, chain, coverage, duffing, tanks, peer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    fit("chain")  # imports and compiles
    for case in arguments.cases:
        cases[case](arguments.seeds)
