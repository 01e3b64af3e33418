"""A whole run of jobs/subsurface.toml, from the command to the report, as its wells multiply.

./run python bench/many_wells.py [KEY=VALUE...]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = Path(__file__).parent.parent / "jobs" / "subsurface.toml"


def seconds(wells):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    settings = [word for each in (f"observations.sensors={wells}", *sys.argv[1:]) for word in ("--set", each)]
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(["parinv", "invert", JOB, "--out", out, *settings], stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


few, many = min(seconds(200), seconds(200)), seconds(2000)
print(f"200 wells take {few:.1f} CPU s and 2,000 take {many:.1f}, which is {many / few:.1f} times as long")
