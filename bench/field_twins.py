"""Twin experiments on a job, by default the paper's aquifer: error, iterations, and the coverage of the 90% intervals.

./run python bench/field_twins.py FIRST_SEED LAST_SEED [JOB] [KEY=VALUE...]

For instance `1 8 model.mesh.cells=[32,32] prior.informed=[] observations.noise=0.01`.
"""

import sys
from pathlib import Path

import pandas as pd
from harness import AQUIFER

from parinv.job.execute import study_of

first, last, *settings = sys.argv[1:]
job = Path(settings.pop(0)) if settings and "=" not in settings[0] else AQUIFER


def twin(seed):
    result = (study := study_of(job, *settings, f"seed={seed}")).invert()
    errors = {key: result.divided[f"field/{key}"] - result.divided["field/truth"] for key in ("estimate", "best_fit")}
    return result.summary | {key: study.prior.domain.average(error) for key, error in errors.items()}


runs = pd.DataFrame(map(twin, range(int(first), int(last) + 1)))
print(f"seeds {first} to {last} of {job.name}", *settings)
print(f"    {(runs['status'] == 'converged').sum()} converged; iterations {runs['iterations'].tolist()[:8]}")
rmse, before = runs["rmse"].mean(), runs["prior_rmse"].mean()
print(f"    mean RMSE {rmse:.3f}, the prior mean's {before:.3f}, ratio {rmse / before:.3f}")
print(
    "    bias", *(f"of the {key} {runs[key].mean():+.3f} ± {runs[key].sem():.3f};" for key in ("estimate", "best_fit"))
)
print(f"    weights {runs['weight'].min():.2g} to {runs['weight'].max():.2g}")
if "field_coverage_90" in runs:
    covered = runs["field_coverage_90"]
    print(f"    coverage {covered.mean():.1%} ± {covered.sem():.1%}")
    squares = (runs[["rmse", "field_std"]] ** 2).mean() ** 0.5
    print(
        f"    over all runs, the RMS error is {squares['rmse']:.3f} and the stated deviation {squares['field_std']:.3f}"
    )
if "verification" in runs:
    held = runs["verification"].str["coverage_90"]
    print(f"    fresh readings inside their 90% intervals: {held.mean():.1%} ± {held.sem():.1%}")
