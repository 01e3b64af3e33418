"""Each kind of job on 32 real ranks, however few the cores, against one rank: its answer, compilations and memory.

./run python bench/many_ranks.py [NAME...] [--ranks 32]

The run on one rank leaves the generated code in a new cache. The compiled libraries are then removed from that.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from harness import JOBS, ROOT
from ranks.launching import CROWDED, launch

STARTERS = ROOT / "parinv/starters"
SMALL = ["--set", "model.mesh.cells=[16,16]"]
KINDS = {
    "equations": [STARTERS / "equations/job.toml"],
    "energy": [JOBS / "paper/inertia-energy.toml", "--set", "scan=0", "--set", "parameters.m.start=11"],
    "correction": [STARTERS / "correction/job.toml"],
    "grid": [STARTERS / "grid/job.toml", "--set", "observations.duration=120"],
    "plant": [STARTERS / "plant/job.toml"],
    "darcy": [STARTERS / "darcy/job.toml", "--set", "forecasts={}"],
    "4×8": [JOBS / "subsurface.toml", *SMALL, "--groups", "4"],
    "pumping-test": [STARTERS / "pumping-test/job.toml"],
    "loggers": [JOBS / "loggers.toml", "--set", "model.mesh.cells=[10,10]", "--set", "observations.sensors=6"],
    "pde": [STARTERS / "pde/job.toml"],
}
MINDING_MEMORY = """
import atexit, os, resource, runpy, sys
def tell():
    with open(os.environ["PEAKS"], "a") as file:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=file)
atexit.register(tell)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
COUNTING = """#!/bin/sh
for word; do case $word in *.c) sha256sum < "$word" >> "$SOURCES";; esac; done
exec gcc "$@"
"""


def fitted(name, ranks, folder):
    """The summary, each rank's peak memory, and how often each source was compiled."""
    peaks, sources, out = (folder / f"{each}-{name}-{ranks}" for each in ("peaks", "sources", "out"))
    sources.touch()
    words = KINDS[name][: -2 if ranks == 1 and "--groups" in KINDS[name] else None]
    program = STARTERS / "pde/model.py" if name == "pde" else ROOT / "parinv/__main__.py"
    places = {"PEAKS": peaks, "SOURCES": sources, "CC": folder / "gcc", "OMPI_CC": folder / "gcc"}
    places |= {"PARINV_CACHE": folder / "cache", "PYOP2_CACHE_DIR": folder / "cache/pyop2"}
    environment = {key: str(value) for key, value in places.items()}
    launch(CROWDED, ranks, "-c", MINDING_MEMORY, program, "invert", *words, "--out", out, **environment)
    summary = json.loads((out / "summary.json").read_text())
    return summary, [int(each) / 2**20 for each in peaks.read_text().split()], Counter(sources.read_text().splitlines())


def gap(one, many):
    """The largest of a parameter in its standard errors, or else of a field's RMSE relative to itself."""
    errors = {name: error for name, error in one.get("standard_errors", {}).items() if error}
    gaps = [abs(many["parameters"][name] - one["parameters"][name]) / error for name, error in errors.items()]
    return max([*gaps, *(abs(many[key] / one[key] - 1) for key in ("rmse", "objective") if one.get(key))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--ranks", type=int, default=32)
    arguments, folder = parser.parse_args(), Path(tempfile.mkdtemp())
    (folder / "gcc").write_text(COUNTING)
    (folder / "gcc").chmod(0o755)
    for name in arguments.names or KINDS:
        one, _, _ = fitted(name, 1, folder)
        for library in (folder / "cache").rglob("*.so"):
            library.unlink()
        shutil.rmtree(folder / "cache/pyop2/parinv", ignore_errors=True)
        many, peaks, sources = fitted(name, arguments.ranks, folder)
        print(
            f"{name} on {many['layout']}: {many['status']}, {gap(one, many):.1e} from one rank; {len(sources)} sources "
            f"compiled {sources.total()} times; {max(peaks):.2f} GiB at most, "
            f"{max(peaks) / statistics.median(peaks):.2f} times the median",
            flush=True,
        )
    shutil.rmtree(folder)
