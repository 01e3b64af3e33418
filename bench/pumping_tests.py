"""Pumping tests: against Theis's and Hantush's solutions, and the real ones of Oude Korendijk, Dalem and Lauswiesen.

./run python bench/pumping_tests.py DATA

DATA holds oude_korendijk.csv and dalem.csv (Kruseman and de Ridder, 1970), and lauswiesen_*.csv (Leven, 2020).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import ROOT

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT

sys.path.insert(0, str(ROOT / "tests"))
from in_time import pumping_test_errors

DATA = Path(sys.argv[1])
PUBLISHED = {"oude_korendijk": (788, 462.6, 1.78e-4), "dalem": (761, 1677, 1.76e-3, 331)}
"""The rate, and T, S and the resistance by least squares."""


def classical(name, score):
    """The starter's job."""
    rate, *published = PUBLISHED[name]
    leakage = {"resistance": pv.Guess(1000, factor=30)} if len(published) > 2 else None
    well = {"name": "PW", "x": 0, "y": 0, "radius": 0.15, "rate": rate}
    darcy = pv.Darcy(head={"outer": 0}, storage=pv.Guess(1e-3, factor=30), leakage=leakage, pumping=[well])
    pde = pv.Pde(darcy, pv.OutlineMesh(radius=50000, size=20000))
    summary = pv.fit(
        pv.Problem({"m": pv.Field(uniform=True)}, [pv.Term(pde, DATA / f"{name}.csv", score=pv.Rule(kind=score))])
    ).summary
    found = [(np.exp(summary["field_mean"]), summary["field_std"])]
    for key in ("model.storage", "model.leakage.resistance")[: len(published) - 1]:
        found.append((value := summary["parameters"][key], summary["standard_errors"][key] / value))
    for title, (value, error), other in zip("TSc", found, published, strict=False):
        low, high = value * np.exp([-NINETY_PERCENT * error, NINETY_PERCENT * error])
        print(
            f"{name}, {score}: {title} = {value:.4g} ({low:.4g} to {high:.4g}), {value / other - 1:+.1%} from {other:g}"
        )


def lauswiesen(held_out):
    """That test's readings at 30 times, without the pumped well, as the other three predict them."""
    wells, files = (
        DATA / "lauswiesen_wells.csv",
        {name: DATA / f"lauswiesen_{name}.csv" for name in ("B2", "B3", "B4", "B5")},
    )
    darcy = pv.Darcy(head={"outer": 0}, storage="s", pumping=[{"points": str(wells), "name": "name", "rate": "rate"}])
    further = pv.Surveys(tests={held_out: files.pop(held_out)}, wells=wells)
    term = pv.Term(
        pv.Pde(darcy, pv.OutlineMesh(radius=1000, size=400)), pv.Surveys(tests=files, wells=wells), held_out=further
    )
    table = pv.fit(pv.Problem({"m": pv.Field(range=30), "s": pv.Field(mean="ln(0.03)", range=30)}, [term])).tables[
        "predictions"
    ]
    return table[(table["use"] == "held out") & table["time"].isin(np.geomspace(10, table["time"].max(), 30).round())]


def judged(title, table):
    rmse = np.sqrt(np.mean((table["observed"] - table["predicted"]) ** 2))
    inside = table["observed"].between(table["predicted_5%"], table["predicted_95%"]).mean()
    print(
        f"Lauswiesen, {title}: RMSE {rmse:.4f} m, with {inside:.1%} of {len(table)} readings in their 90% bands",
        flush=True,
    )
    return table


for title, resistance in {"Theis": np.inf, "Hantush": 5000}.items():
    errors = [pumping_test_errors(resistance, path, None).max() for path in ("auto", "steps")]
    print(f"{title}: the largest error is {errors[0]:.2%} by shifts and {errors[1]:.2%} by steps")
for name in PUBLISHED:
    for score in ("least-squares", "dawid-sebastiani"):
        classical(name, score)
judged("pooled", pd.concat([judged(name, lauswiesen(name)) for name in ("B2", "B3", "B4", "B5")]))
