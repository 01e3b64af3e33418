#!/usr/bin/env bash
# Builds parinv's environment at the prefix given. ./run calls this on first use.
set -euo pipefail

prefix=$1
spec=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
log=$prefix.log
scratch=$prefix.scratch

# The kernel frees the lock when its holders die, so a killed build blocks nobody.
mkdir -p "$(dirname "$prefix")"
exec 9>"$prefix.lock"
if ! flock -n 9; then
    echo "parinv: waiting for another build of $prefix"
    flock 9
fi
[ ! -e "$prefix/ready" ] || exit 0

step() {
    local title=$1 started=$SECONDS
    shift
    printf '  %s ... ' "$title"
    if ! "$@" >>"$log" 2>&1 </dev/null; then
        printf 'failed\n\n'
        tail -n 25 "$log"
        echo "parinv: the build failed; the whole log is $log. Run the command again to start afresh."
        exit 1
    fi
    echo "$((SECONDS - started)) s"
}

fetch_micromamba() {
    python3 -m venv "$scratch/venv" &&
        "$scratch/venv/bin/pip" install py-rattler &&
        "$scratch/venv/bin/python" - "$scratch/micromamba" <<'PYTHON'
import asyncio, sys
import rattler

async def main():
    records = await rattler.solve(["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, sys.argv[1], show_progress=False)

asyncio.run(main())
PYTHON
}

create_prefix() {
    MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$(dirname "$prefix")/packages} "$conda" create --yes \
        --override-channels --channel conda-forge --prefix "$prefix" --file "$spec/conda.txt"
}

# No wheel cache: a wheel compiled for one prefix keeps that prefix's library paths.
pip_install() (
    set +u
    export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH PYTHONNOUSERSITE=1
    unset PYTHONPATH PYTHONHOME PETSC_ARCH
    for script in "$prefix"/etc/conda/activate.d/*.sh; do source "$script"; done
    export PETSC_DIR=$prefix SLEPC_DIR=$prefix HDF5_DIR=$prefix HDF5_MPI=ON CC=mpicc CXX=mpicxx FC=mpifort
    python -m pip install --no-cache-dir "$@"
)

echo "parinv: building the environment in $prefix (once; about five minutes and 2 GB)"
rm -rf "$prefix" "$scratch" "$log"
if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
    step "[0/5] micromamba" fetch_micromamba
    conda=$scratch/micromamba/bin/micromamba
fi
step "[1/5] PETSc, MPI and compilers" create_prefix
step "[2/5] Python packages" pip_install --requirement "$spec/requirements.txt"
step "[3/5] parallel h5py (about a minute)" pip_install --no-build-isolation --no-binary h5py h5py
step "[4/5] libsupermesh" pip_install --no-build-isolation libsupermesh
step "[5/5] Firedrake (about two minutes)" pip_install --no-build-isolation 'firedrake[check]==2026.10.0'

# parinv itself is not installed: ./run puts its own checkout on the path.
cat >"$prefix/bin/parinv" <<'PYTHON'
#!/usr/bin/env python
from parinv.cli import main

main()
PYTHON
chmod +x "$prefix/bin/parinv"
rm -rf "$scratch"
touch "$prefix/ready"
