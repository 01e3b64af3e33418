#!/bin/bash
# Strong and weak scaling on 1, 4, 16, ... ranks, up to all that are asked for here. From the top of a checkout:
#
#     sbatch --nodes=4 --ntasks=256 jobs/scaling.sbatch
#
# Words after the script's name go to srun, such as --mpi=pmix where that is not the site's default.
# With the site's own Firedrake, leave out ./run.
#SBATCH --job-name=parinv-scaling
#SBATCH --exclusive
#SBATCH --time=1:00:00

# Tasks that are each an MPI world of their own would all measure one rank: refuse them, as parinv does.
./run srun "$@" python -c 'from parinv.job.failure import MPI, guarded; exit(guarded(lambda: 0, MPI.COMM_WORLD))' || exit
./run python bench/scaling.py three-buses energy loggers aquifer-3d --launcher "srun $*" --cores "$SLURM_NTASKS" \
    --out "results/scaling-$SLURM_JOB_ID"
