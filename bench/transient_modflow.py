"""Heads in time against MODFLOW 6's, which must be on the path. The target is 1% of each well's range.

./run python bench/transient_modflow.py [--quick]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import ROOT

sys.path.append(str(ROOT / "tests"))
from modflow_models import (
    LN_S,
    LN_T,
    WIDTH,
    error_in_time,
    heads_in_time,
    heath,
    hydrographs,
    meadow,
    rain,
    write_plan,
)
from regional import study_from

IMPORTED = '[model]\nkind = "darcy"\nmodflow = "mfsim.nam"\n[observations]\nfile = "wells.csv"\n'
ON_ELEMENTS = f"""
prior.mean = "{LN_T}"
observations.file = "wells.csv"
forcing.rain.file = "rain.csv"

[model]
kind = "darcy"
mesh = {{ cells = [64, 64], to = [{WIDTH}, {WIDTH}] }}
units = {{ length = "m", time = "d" }}
head = {{ left = 20, right = 19 }}
storage = "exp({LN_S})"
"""


def reference(title, build, steps, per):
    """Backward Euler's error halves with its step, so what the last halving changed is what is left."""
    coarse = hydrographs(build(steps=steps // 2))
    heads = hydrographs(model := build(steps=steps))
    write_plan(model)
    ranges = np.ptp(heads, axis=1)
    print(f"{title}; the wells' heads range over {ranges.min():.2f} to {ranges.max():.2f} m")
    print(f"  MODFLOW takes {steps} steps {per}, and its own error in time is about {error_in_time(coarse, heads):.2%}")
    return heads


def compare(title, heads, folder, job, *settings):
    started = time.perf_counter()
    ours = heads_in_time(study_from(folder, job, *settings))
    typical = (np.sqrt(np.mean((ours - heads) ** 2, axis=1)) / heads.std(axis=1)).max()
    print(
        f"  {title}: the largest error is {error_in_time(ours, heads):.2%} of a well's range, and the worst well's "
        f"root mean square {typical:.2%} of its standard deviation ({time.perf_counter() - started:.0f} s)",
        flush=True,
    )


def main(folder, is_quick):
    cells, days, periods = (10, 20, 4) if is_quick else (60, 365, 36)
    title = f"Confined, {cells} × {cells + 1} cells, {days} days of rain"
    heads = reference(title, partial(heath, folder, cells, days), 48, "a day")
    compare("imported, by shifts", heads, folder, IMPORTED)
    compare("imported, by steps", heads, folder, IMPORTED, "solver.path=steps")
    pd.DataFrame({"time": np.arange(days), "rain": rain(days)}).to_csv(folder / "rain.csv", index=False)
    compare("on elements, with forcing.rain", heads, folder, ON_ELEMENTS)

    cells = 8 if is_quick else 20
    title = f"Unconfined over confined, {cells} × {cells} cells, {periods} periods of changing wells, stages and more"
    heads = reference(title, partial(meadow, folder, cells, periods), 200, "in each period of ten days")
    for substeps in (2, 4, 8):
        compare(f"imported, with solver.substeps = {substeps}", heads, folder, IMPORTED, f"solver.substeps={substeps}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), "--quick" in sys.argv)
