"""Writes pmu.csv and later.csv, the records that docs/python.md fits: python examples/swing_records.py"""

import parinv as pv

forcing = {"P": pv.Forcing(mean=0.5, std=0.15, length=0.045)}
model = pv.Equations({"x": "v", "v": "(P - 0.1*v - sin(x))/10"}, initial={"x": 0.5, "v": 0}, forcing=forcing)
term = pv.Term(model, pv.Recording(quantities=["x"], duration=10, interval=0.5, batches=100), noise=1e-3)

for seed, name in enumerate(["pmu.csv", "later.csv"], start=1):
    pv.simulate(pv.Problem({}, [term]), seed=seed).tables["observations"].to_csv(name, index=False)
