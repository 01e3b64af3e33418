"""How often the 90% intervals hold the truth, when a field is fitted together with a head and with statistics.

./run python bench/mixed_twins.py [--seeds 40] [--surveys 5] [--fit size noise spread length]
"""

import argparse

import numpy as np

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT

GUESSES = {"size": 1.0, "noise": 0.01, "spread": 0.5, "length": 0.6}


def twin(seed, surveys, fitted):
    """The truth is drawn from the priors. Readings are made under the true statistics, and fitted under the guesses."""
    rng = np.random.default_rng(seed)
    truth = {"stage": rng.normal(1, 0.5)} | {name: GUESSES[name] * 2 ** rng.normal() for name in fitted}

    def problem(statistics, data, scalars):
        forcing = pv.FieldForcing(std=statistics["size"], length=statistics["length"])
        model = pv.Pde(
            pv.Darcy(head={"left": "stage", "right": 0}, inflow={"top": 0.5}), pv.BoxMesh(cells=[8, 8]), forcing
        )
        unknowns = {"m": pv.Field(mean=0, std=statistics["spread"], range=0.8), "stage": pv.Scalar(1, std=0.5)}
        term = pv.Term(model, data, statistics["noise"], scenarios=1000)
        return pv.Problem(
            unknowns | scalars, [term], truth=truth | {"m": "prior"}, uncertainty=pv.Uncertainty(guesses=False)
        )

    made = pv.simulate(problem(GUESSES | truth, pv.Surveys(sensors=20, surveys=surveys), {}), seed=seed)
    scalars = {name: pv.Scalar(GUESSES[name], factor=2) for name in fitted}
    estimate = pv.fit(
        problem(GUESSES | {name: name for name in fitted}, made.tables["observations"], scalars), seed=seed
    )
    values, std = estimate.values, estimate.posterior.std
    errors = {name: np.log(values[name] / truth[name]) * values[name] / std(name) for name in fitted}
    errors["stage"] = (values["stage"] - truth["stage"]) / std("stage")
    return errors | {"m": (values["m"] - made.divided["field/truth"]) / std("m")}, estimate.summary["status"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--surveys", type=int, default=5)
    parser.add_argument("--fit", nargs="*", default=["size"], choices=GUESSES)
    options = parser.parse_args()
    twins, statuses = zip(*(twin(seed, options.surveys, options.fit) for seed in range(options.seeds)), strict=True)
    print(f"{statuses.count('converged')} of {options.seeds} fits converged")
    for name in twins[0]:
        errors = np.array([each[name] for each in twins])
        inside = np.mean(np.abs(errors) <= NINETY_PERCENT)
        mean, rms = errors.mean(), np.sqrt(np.mean(errors**2))
        print(f"{name}: {inside:.0%} inside; error over standard error {mean:+.2f}, RMS {rms:.2f}")
