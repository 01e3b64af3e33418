"""Error bars of a field when the statistics are guesses, on readings from a mesh twice as fine as the fit's.

./run python bench/guessed_fields.py CASE FIRST_SEED LAST_SEED [--site starter]

guessed     six statistics are each drawn a factor of two about the guesses; beside it, a fit that is told five of them
surveys     the same with 20 surveys
boundary    the guesses are right; the boundary heads are too, and then one is wrong by the heads' spread
both        the same, with the statistics drawn as in `guessed`
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT

NAMES = ["forcing.mean", "forcing.std", "forcing.length", "prior.std", "prior.range", "observations.noise"]
HELD_OUT, CELLS = 20, np.array([16, 16])


@dataclass(frozen=True)
class Site:
    size: list
    heads: dict
    level: float
    wells: int
    statistics: dict

    def told(self, **statistics):
        return replace(self, statistics=self.statistics | statistics)

    def drawn(self, seed):
        rng = np.random.default_rng(seed)
        true = {name: value * 2 ** rng.normal() for name, value in self.statistics.items()}
        return self.told(**true).told(length=max(true["length"], self.size[0] / 25))  # the mesh resolves no less

    def problem(self, data, cells=CELLS, guesses=True, held_out=None, truth=None):
        told = self.statistics
        forcing = pv.FieldForcing(mean=told["mean"], std=told["std"], length=told["length"])
        model = pv.Pde(pv.Darcy(head=self.heads), pv.BoxMesh(cells=cells.tolist(), to=self.size), forcing)
        field = pv.Field(mean=self.level, std=told["spread"], range=told["range"])
        term = pv.Term(model, data, told["noise"], held_out=held_out)
        return pv.Problem({"m": field}, [term], truth=truth, uncertainty=pv.Uncertainty(guesses=guesses))


KEYS = ["mean", "std", "length", "spread", "range", "noise"]
SITES = {
    "basin": Site(
        [5000, 5000],
        {"left": 100.0, "right": 90.0},
        5.3,
        40,
        dict(zip(KEYS, [5e-4, 2e-4, 1500, 1.0, 2000, 0.3], strict=True)),
    ),
    "starter": Site(
        [4000, 3000],
        {"left": 125.0, "right": 100.0},
        4.6,
        80,
        dict(zip(KEYS, [2e-4, 1e-4, 800, 1.0, 2000, 0.05], strict=True)),
    ),
}


class Twin:
    def __init__(self, seed, site, surveys=1):
        wells = pv.Surveys(sensors=site.wells + HELD_OUT, surveys=surveys)
        made = pv.simulate(site.problem(wells, 2 * CELLS, guesses=False, truth={"m": "prior"}), seed=seed)
        self.seed, table = seed, made.tables["observations"]
        self.fitted_wells, self.held_out = table[: site.wells], table[site.wells :]
        self.truth = dict(zip(map(tuple, made.divided["mesh/points"]), made.divided["field/truth"], strict=True))

    def fitted(self, site, holds_out=True):
        problem = site.problem(self.fitted_wells, held_out=self.held_out if holds_out else None)
        estimate = pv.fit(problem, seed=self.seed)
        errors = estimate.values["m"] - [self.truth[tuple(point)] for point in estimate.points["m"]]
        verdict, std = estimate.summary["verification"], estimate.posterior.std("m")
        return estimate, {
            "bias": errors.mean(),
            "RMSE": np.sqrt(np.mean(errors**2)),
            "field inside": np.mean(np.abs(errors) <= NINETY_PERCENT * std),
            "heads inside": verdict["coverage_90"],
            "does not suit": not verdict["suits"],
            "doubts a boundary": verdict["calibration"] == "unsuited",
            "loses a reading": estimate.summary["readings_set_aside"] > 0,
            "rounds": len(estimate.summary["level_iterations"]),
        }


def guessed(seed, site, surveys=1):
    true = site.drawn(seed)
    twin = Twin(seed, true, surveys)
    estimate, figures = twin.fitted(site)
    rows = estimate.tables["guesses"].set_index("name")
    for name, value in zip(NAMES, true.statistics.values(), strict=True):
        figures[f"{name} inside"] = rows.loc[name, "5%"] <= value <= rows.loc[name, "95%"]
    told = site.told(**{name: pv.Known(value) for name, value in true.statistics.items() if name != "mean"})
    return {"guessed": figures, "told": twin.fitted(told)[1]}


def boundary(seed, site, true):
    twin, rng = Twin(seed, true), np.random.default_rng([seed, 1])
    side, error = str(rng.choice(list(site.heads))), rng.choice([-1, 1]) * twin.fitted_wells["head"].std()
    wrong = replace(site, heads=site.heads | {side: site.heads[side] + error})
    return {name: twin.fitted(each, holds_out=False)[1] for name, each in (("right", site), ("wrong", wrong))}


CASES = {
    "guessed": guessed,
    "surveys": lambda seed, site: guessed(seed, site, surveys=20),
    "boundary": lambda seed, site: boundary(seed, site, site),
    "both": lambda seed, site: boundary(seed, site, site.drawn(seed)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--site", choices=SITES, default="basin")
    options = parser.parse_args()
    twins = [CASES[options.case](seed, SITES[options.site]) for seed in range(options.seeds[0], options.seeds[1] + 1)]
    for fit in twins[0]:
        table = pd.DataFrame([twin[fit] for twin in twins], dtype=float)
        print(f"{options.case}, {len(table)} twins of the {options.site}; the fit '{fit}':")
        print("\n".join(f"    {name}: {column.mean():.3f} ± {column.sem():.3f}" for name, column in table.items()))
