#!/bin/bash
# Strong and weak scaling on 1, 2, 4, ... ranks, up to all that are asked for here. From the top of a checkout:
#
#     sbatch --nodes=4 --ntasks=256 jobs/scaling.sbatch
#
# With the site's own Firedrake, leave out ./run.
#SBATCH --job-name=parinv-scaling
#SBATCH --exclusive
#SBATCH --time=1:00:00

./run srun python bench/scaling.py --out "results/scaling-$SLURM_JOB_ID"
