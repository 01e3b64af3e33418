"""Checkpoints of format 1, which have no checksum, turned into the present format.

A child process parses them, so that damage ends in a message even where HDF5 hangs or crashes. Only their best point is
kept, and a fit starts there only if it is better than the job's start, so damage that goes unseen costs only time.
"""

import io
import json
import os
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from parinv.base.errors import InputError
from parinv.storage.fingerprint import Fingerprint, digest
from parinv.stored import Stored, open_versioned, values_of

_DEFAULTS = json.loads("""[
    null, false, true, [], {}, 0, 1, 2, 6, 8, 64, 200, 300, 800, 1000, [64, 64], [0.0, 0.0001],
    0.0, 1e-12, 0.0001, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.9, 1.0, 1.5, 2.0, 6.283185307179586,
    "backward-euler", "dawid-sebastiani", "degrees", "gauss-newton", "gaussian", "hz", "impedance", "linear",
    "pinned", "pu", "refuse", "squared-exponential", "trapezoid", "unit", "x", "y", "z"
]""")
"""Every value that was some key's default. Format 1 does not say which keys the job set; one with another value was."""
_SECONDS, _BYTES_A_SECOND = 5, 10**7
"""The processor time that parsing may take."""


def migrated(path: Path) -> bytes | None:
    """The contents of the new file, or None if the old one is damaged."""
    # -P keeps the user's modules in the working folder from hiding others.
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    return None if done.returncode else done.stdout


def _convert(path: Path, new: h5py.File) -> None:
    with open_versioned(path) as old:
        digests, defaults = json.loads(old["fingerprint"][()]), set(map(digest, _DEFAULTS))
        stated = [key for key, value in digests.items() if value not in defaults]
        new["fingerprint"] = json.dumps(vars(Fingerprint(digests, stated, code="format 1")))
        new["stages"] = ["fit"]
        numbers = [number for number, name in enumerate(values_of(old["stages"])) if not name.startswith("level")]
        for place in ("", "divided/"):
            if points := [name for number in numbers if (name := f"{place}{number}/point") in old]:
                new[f"{place}0/point"] = np.asarray(old[points[-1]][()], dtype=float).reshape(-1)
        if "divided/0/point" in new:
            new["keys"] = np.asarray(old["keys"][()], dtype=np.uint64).reshape(new["divided/0/point"].shape)
    if values := _named_values(path.parent):
        new["0/parameter_names"] = list(values)
        new["0/parameter_values"] = np.array(list(values.values()), dtype=float)


def _named_values(folder: Path) -> dict[str, float]:
    """The checkpoint has its points in scaled variables only, but a run that was not killed left a result too."""
    values: dict[str, float] = {}
    with suppress(InputError, KeyError):
        result = Stored(folder)
        values |= result.summary["parameters"]
        values |= zip(result["correction/names"], result["correction/weights"], strict=True)
    return values


def _main(path: Path) -> None:
    seconds = _SECONDS + path.stat().st_size // _BYTES_A_SECOND
    with suppress(ValueError):  # the site's limit is lower already
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    contents = io.BytesIO()
    with h5py.File(contents, "w") as new:
        _convert(path, new)
    sys.stdout.buffer.write(contents.getvalue())


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
