"""Runs the tutorials' first jobs, and copies a figure of each report to docs/pictures/.

./run python docs/draw_pictures.py [NAME...]
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from parinv import starters

DOCS = Path(__file__).resolve().parent
PICTURES = {
    "loggers": (DOCS.parent / "jobs" / "loggers.toml", "field", "s_field"),
    "pumping-test": ("pumping-test", "drawdown"),
    "aquifer": ("darcy", "map"),
    "equations": ("equations", "ensemble"),
    "grid": ("grid", "inertia"),
    "plant": ("plant", "play_in"),
    "correction": ("correction", "states"),
    "own-pde": ("pde", "field"),
}
"""The job or the kind of starter job, and its figures from the top down."""


def draw(name, folder):
    job, *figures = PICTURES[name]
    if job in starters.KINDS:
        starters.write(job, folder)
        job = folder / "job.toml"
    program = [folder / "model.py"] if (folder / "model.py").exists() else ["-m", "parinv"]
    subprocess.run([sys.executable, *program, "invert", job, "--out", folder / "fit"], check=True)
    parts = [Image.open(folder / "fit" / "figures" / f"{figure}.png").convert("RGB") for figure in figures]
    picture = Image.fromarray(np.vstack(parts))
    picture.quantize(192, Image.Quantize.MAXCOVERAGE, kmeans=2).save(DOCS / "pictures" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or PICTURES:
        with TemporaryDirectory() as folder:
            draw(name, Path(folder))
