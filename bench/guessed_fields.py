"""Error bars of a field when the statistics are guesses, on readings from a mesh twice as fine as the fit's.

./run python bench/guessed_fields.py CASE FIRST_SEED LAST_SEED

guessed     six statistics are each drawn a factor of two about the guesses; beside it, a fit that is told five of them
known       the statistics are right, and taken as known
precise     the same with a hundredth of the noise
zero-mean   the same with a mean recharge of zero
surveys     guessed, with 20 surveys
boundary    guessed, and again with one boundary head wrong by the heads' spread
"""

import argparse

import numpy as np
import pandas as pd

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT

GUESSES = {"mean": 5e-4, "std": 2e-4, "length": 1500, "spread": 1.0, "range": 2000, "noise": 0.3}
HEADS, WELLS, HELD_OUT, CELLS = {"left": 100.0, "right": 90.0}, 40, 20, 16


def problem(statistics, data, cells=CELLS, heads=HEADS, guesses=True, held_out=None, **truth):
    forcing = pv.FieldForcing(mean=statistics["mean"], std=statistics["std"], length=statistics["length"])
    model = pv.Pde(pv.Darcy(head=heads), pv.BoxMesh(cells=[cells, cells], to=[5000, 5000]), forcing)
    field = pv.Field(mean=5.3, std=statistics["spread"], range=statistics["range"])
    term = pv.Term(model, data, statistics["noise"], held_out=held_out)
    return pv.Problem({"m": field}, [term], truth=truth or None, uncertainty=pv.Uncertainty(guesses=guesses))


class Twin:
    def __init__(self, seed, true, surveys=1):
        wells = pv.Surveys(sensors=WELLS + HELD_OUT, surveys=surveys)
        made = pv.simulate(problem(true, wells, 2 * CELLS, guesses=False, m="prior"), seed=seed)
        self.seed, self.table = seed, made.tables["observations"]
        self.truth = dict(zip(map(tuple, made.divided["mesh/points"]), made.divided["field/truth"], strict=True))

    def fitted(self, statistics, holds_out=True, **options):
        held_out = self.table[WELLS:] if holds_out else None
        estimate = pv.fit(problem(statistics, self.table[:WELLS], held_out=held_out, **options), seed=self.seed)
        errors = estimate.values["m"] - [self.truth[tuple(point)] for point in estimate.points["m"]]
        verdict, std = estimate.summary["verification"], estimate.posterior.std("m")
        return estimate, {
            "bias": errors.mean(),
            "RMSE": np.sqrt(np.mean(errors**2)),
            "field inside": np.mean(np.abs(errors) <= NINETY_PERCENT * std),
            "heads inside": verdict["coverage_90"],
            "does not suit": not verdict.get("suits", True),
            "rounds": len(estimate.summary["level_iterations"]),
        }


def drawn(seed):
    rng = np.random.default_rng(seed)
    true = {name: value * 2 ** rng.normal() for name, value in GUESSES.items()}
    return true | {"length": max(true["length"], 200)}  # the mesh resolves no less


def guessed(seed, surveys=1):
    true = drawn(seed)
    twin = Twin(seed, true, surveys)
    estimate, figures = twin.fitted(GUESSES)
    rows = estimate.tables["guesses"].set_index("name")
    names = ["forcing.mean", "forcing.std", "forcing.length", "prior.std", "prior.range", "observations.noise"]
    for name, value in zip(names, true.values(), strict=True):
        figures[f"{name} inside"] = rows.loc[name, "5%"] <= value <= rows.loc[name, "95%"]
    told = {name: pv.Known(value) for name, value in true.items()} | {"mean": GUESSES["mean"]}
    return {"guessed": figures, "told": twin.fitted(told)[1]}


def known(seed, **changes):
    return {"known": Twin(seed, GUESSES | changes).fitted(GUESSES | changes, guesses=False)[1]}


def boundary(seed):
    twin, rng = Twin(seed, drawn(seed)), np.random.default_rng([seed, 1])
    side = str(rng.choice(list(HEADS)))
    wrong = HEADS | {side: HEADS[side] + rng.choice([-1, 1]) * twin.table["head"][:WELLS].std()}
    return {name: twin.fitted(GUESSES, False, heads=each)[1] for name, each in (("right", HEADS), ("wrong", wrong))}


CASES = {
    "guessed": guessed,
    "known": known,
    "precise": lambda seed: known(seed, noise=0.003),
    "zero-mean": lambda seed: known(seed, mean=0.0),
    "surveys": lambda seed: guessed(seed, surveys=20),
    "boundary": boundary,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("seeds", type=int, nargs=2)
    options = parser.parse_args()
    twins = [CASES[options.case](seed) for seed in range(options.seeds[0], options.seeds[1] + 1)]
    for fit in twins[0]:
        table = pd.DataFrame([twin[fit] for twin in twins], dtype=float)
        print(f"{options.case}, {len(table)} twins; the fit '{fit}':")
        print("\n".join(f"    {name}: {column.mean():.3f} ± {column.sem():.3f}" for name, column in table.items()))
