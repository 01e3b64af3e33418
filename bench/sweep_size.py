"""A sweep's bookkeeping, in one allocation and as an array. Each fit is replaced by writing a real fit's summary.

./run python bench/sweep_size.py [CASES...]
./run mpiexec -n 4 python bench/sweep_size.py [CASES...]    one allocation only, summed over its teams

An array's tasks run one after another in this process, so their start-up is left out. sweep_size.toml has real cases.
"""

import contextlib
import gc
import hashlib
import io
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mpi4py import MPI

from parinv.base.progress import Progress
from parinv.job import teams
from parinv.job.execute import Request
from parinv.job.slurm import batch_of
from parinv.job.sweep import close_sweep, sweep, sweep_bundle
from parinv.storage import fingerprint

WORLD, QUIET = MPI.COMM_WORLD, Progress(speaks=False)
DATA_FILES = 10
JOB = f"""
scan = 0
model = {{ kind = "equations", dt = 1, rates.y = "rate", initial.y = 1.0 }}
parameters.rate.start = 1
observations.noise = 0.01
sweep.product.observations.file = {[f"{number}.csv" for number in range(DATA_FILES)]}
"""
FILE_EVENTS = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.listdir", "os.scandir", "fcntl.flock"}
counts = Counter()


def count_operations():
    def counted(function, name, applies=lambda *_: True):
        def call(*arguments, **options):
            counts[name] += applies(*arguments)
            return function(*arguments, **options)

        return call

    sys.addaudithook(lambda event, _: event in FILE_EVENTS and counts.update(["operations"]))
    os.stat, os.lstat = counted(os.stat, "operations"), counted(os.lstat, "operations")
    hashlib.file_digest = counted(hashlib.file_digest, "hashed", lambda file, _: Path(file.name).stem.isdigit())


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def in_one_allocation(request):
    assert sweep(request, WORLD, QUIET) == 0


def as_an_array(request):
    roster = batch_of(request, array=True).roster
    request.out.mkdir()
    roster.write()
    tasks = min(len(roster.cases), roster.job["resources"]["array_tasks"])
    del roster
    for task in range(1, tasks + 1):
        fingerprint._CHECKSUMS.clear()  # as in a new process
        assert sweep_bundle(request, WORLD, QUIET, f"{task}/{tasks}") == 0
    assert close_sweep(request, WORLD, QUIET) == 0


def measured(way, folder, cases):
    out = folder / f"{way.__name__}-{cases}"
    request = Request("sweep", folder / "job.toml", out, [f"sweep.seeds={cases // DATA_FILES}"])
    fingerprint._CHECKSUMS.clear()
    counts.clear()
    started, read = time.process_time(), bytes_read()
    with contextlib.redirect_stdout(io.StringIO()):
        way(request)
    own = time.process_time() - started, counts["operations"], bytes_read() - read, counts["hashed"]
    return out, [WORLD.allreduce(each) for each in own]


def main(folder, sizes):
    if WORLD.rank == 0:
        (folder / "job.toml").write_text(JOB)
        for number in range(DATA_FILES):
            (folder / f"{number}.csv").write_text(f"time,y\n0,1\n1,2.00{number}\n2,2.99\n")
    real, _ = measured(in_one_allocation, folder, DATA_FILES)
    summary = next(real.glob("cases/*/summary.json")).read_text()
    teams.execute = lambda request, *_, **__: (request.out / "summary.json").write_text(summary)
    gc.freeze()  # for good: collecting the stack's objects once belongs to the start-up of a process
    gc.unfreeze = lambda: None
    count_operations()
    say = Progress(speaks=WORLD.rank == 0).say
    say("| Way | Cases | CPU s | ms a case | File operations a case | kB read a case | Data files hashed |")
    for way in (in_one_allocation, as_an_array)[: 2 if WORLD.size == 1 else 1]:
        for cases in sizes:
            _, (seconds, operations, read, hashed) = measured(way, folder, cases)
            each = f"{1e3 * seconds / cases:.1f} | {operations / cases:.1f} | {read / cases / 1e3:.1f}"
            say(f"| {way.__name__.replace('_', ' ')} | {cases:,} | {seconds:.1f} | {each} | {hashed:,} |")


if __name__ == "__main__":
    gc.set_threshold(20_000)  # as the command does
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(WORLD.bcast(scratch)), [int(word) for word in sys.argv[1:]] or [100, 1000, 10_000])
        WORLD.Barrier()
