"""What one bad reading in forty does to a field, and how often a clean file loses a reading.

./run python bench/bad_readings.py FIRST_SEED LAST_SEED [--wells 40] [--guessed] [--no-fits]

The readings come from a finer mesh than the fit's. With --guessed, each of six statistics is about a factor of two from
what the fit is told.
"""

import argparse

import numpy as np
import pandas as pd

import parinv as pv

TOLD = {"mean": 2e-4, "std": 1e-4, "length": 1000, "spread": 0.8, "range": 2000, "noise": 0.05}
SIZE, CELLS = [4000, 3000], np.array([8, 6])


def problem(statistics, data, cells, truth=None):
    forcing = pv.FieldForcing(mean=statistics["mean"], std=statistics["std"], length=statistics["length"])
    model = pv.Pde(pv.Darcy(head={"left": 125, "right": 100}), pv.BoxMesh(cells=cells.tolist(), to=SIZE), forcing)
    field = pv.Field(mean=4.6, std=statistics["spread"], range=statistics["range"])
    return pv.Problem({"m": field}, [pv.Term(model, data, statistics["noise"])], truth=truth)


def twin(seed, wells, guessed, fits):
    rng = np.random.default_rng(seed)
    true = {name: value * 2 ** (guessed * rng.normal()) for name, value in TOLD.items()}
    true["length"] = max(true["length"], 400)  # the mesh resolves no less
    made = pv.simulate(problem(true, pv.Surveys(sensors=wells), 2 * CELLS, {"m": "prior"}), seed=seed)
    truth = dict(zip(map(tuple, made.divided["mesh/points"]), made.divided["field/truth"], strict=True))
    clean = made.tables["observations"]
    dirty, bad = clean.copy(), rng.choice(wells, wells // 40, replace=False)
    errors = rng.choice([-1, 1], len(bad)) * np.exp(rng.uniform(np.log(3), np.log(1000), len(bad)))
    dirty.loc[bad, "head"] += errors * clean["head"].std()

    row = {}
    for name, table in (("clean", clean), ("dirty", dirty)):
        told = problem(TOLD, table, CELLS)
        estimate = pv.fit(told, seed=seed) if fits else pv.check(told, seed=seed)
        aside = {int(name) - 1 for name in estimate.tables.get("set_aside", {"name": []})["name"]}
        row |= {"lost": bool(aside)} if table is clean else {"named": aside >= set(bad), "more": bool(aside - set(bad))}
        if fits:
            misses = estimate.values["m"] - [truth[tuple(point)] for point in estimate.points["m"]]
            row[name] = np.sqrt(np.mean(misses**2))
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--wells", type=int, default=40)
    parser.add_argument("--guessed", action="store_true")
    parser.add_argument("--no-fits", dest="fits", action="store_false")
    options = parser.parse_args()
    seeds = range(options.seeds[0], options.seeds[1] + 1)
    twins = pd.DataFrame(twin(seed, options.wells, options.guessed, options.fits) for seed in seeds)
    print(f"{len(twins)} twins; {twins['lost'].mean():.1%} of clean files lose a reading")
    print(f"every bad well is named in {twins['named'].mean():.1%}, and a good one too in {twins['more'].mean():.1%}")
    if options.fits:
        ratios = twins["dirty"] / twins["clean"]
        print(f"mean RMSE {twins['dirty'].mean():.3f}, against {twins['clean'].mean():.3f} from the clean files")
        print(f"within 1.2 times the clean one in {np.mean(ratios <= 1.2):.1%}; at worst {ratios.max():.2f} times")
