"""Twin experiments on the paper's aquifer: error, iterations, and the coverage of the 90% intervals.

./run python bench/field_twins.py FIRST_SEED LAST_SEED [KEY=VALUE...]

For instance `1 8 model.mesh.cells=[32,32] prior.informed=[] observations.noise=0.01`.
"""

import sys

import pandas as pd
from harness import AQUIFER

from parinv.job.execute import study_of

first, last, *settings = sys.argv[1:]
runs = pd.DataFrame(
    study_of(AQUIFER, *settings, f"seed={seed}").invert().summary for seed in range(int(first), int(last) + 1)
)
print(f"seeds {first} to {last}", *settings)
print(f"    {(runs['status'] == 'converged').sum()} converged; iterations {runs['iterations'].tolist()[:8]}")
rmse, before = runs["rmse"].mean(), runs["prior_rmse"].mean()
print(f"    mean RMSE {rmse:.3f}, the prior mean's {before:.3f}, ratio {rmse / before:.3f}")
print(f"    weights {runs['weight'].min():.2g} to {runs['weight'].max():.2g}")
if "field_coverage_90" in runs:
    covered = runs["field_coverage_90"]
    print(f"    coverage {covered.mean():.1%} ± {covered.sem():.1%}")
    squares = (runs[["rmse", "field_std"]] ** 2).mean() ** 0.5
    print(
        f"    over all runs, the RMS error is {squares['rmse']:.3f} and the stated deviation {squares['field_std']:.3f}"
    )
