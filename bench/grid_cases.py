"""The grids that the benchmarks run on: public cases beside the checkout, and synthetic ones of any size."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from harness import ROOT
from scipy.sparse import coo_array
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree
from scipy.spatial import Delaunay

from parinv.grid.builder import Grid
from parinv.job.execute import study_of

PUBLIC, STARTER = ROOT.parent / "shared/data/grid", ROOT / "parinv/starters/grid"
CASES = {
    "kundur": (PUBLIC / "andes/kundur.raw", PUBLIC / "andes/kundur_full.dyr"),
    "ieee39": (PUBLIC / "uqgrid/IEEE39_v33.raw", PUBLIC / "uqgrid/IEEE39.dyr"),
    "valley": (STARTER / "valley.raw", STARTER / "valley.dyr"),
}


def grid_study(files, *settings):
    """A twin experiment on a RAW and a DYR file."""
    with tempfile.TemporaryDirectory() as folder:
        job, (raw, dyr) = Path(folder, "job.toml"), (json.dumps(str(path)) for path in files)
        job.write_text(f'[model]\nkind = "grid"\nraw = {raw}\ndyr = {dyr}\nignore = ["Toggle"]\n[truth]\n')
        return study_of(job, *settings)


def grid_of(name, **keys):
    files = CASES.get(name) or (PUBLIC / f"cases/{name}.raw", PUBLIC / f"cases/{name}.dyr")
    return Grid(*files, ignore=["Toggle"], unmodelled="load", **keys)


def pmu_buses(grid, count):
    """Those of the plants with the most inertia."""
    energies = Counter()
    for machine in grid.system.machines:
        energies[machine.generator.bus] += machine.generator.mva * machine.values.get("H", 0.0)
    return [bus for bus, _ in energies.most_common(count)]


def machines_in(files):
    return grid_study(files).problem.terms[0].model.reader.system.machines


def network(buses, lines_each, rng):
    """Scattered buses, numbered along their shortest tree. The further lines join neighbours at random."""
    points = rng.random((buses, 2))
    sides = np.unique(np.sort(Delaunay(points).simplices[:, [[0, 1], [1, 2], [0, 2]]].reshape(-1, 2)), axis=0)
    lengths = np.linalg.norm(points[sides[:, 0]] - points[sides[:, 1]], axis=1)
    tree = minimum_spanning_tree(coo_array((lengths, sides.T), shape=(buses, buses)))
    in_tree = (tree + tree.T).toarray()[*sides.T] > 0
    near = np.flatnonzero(~in_tree & (lengths < np.quantile(lengths, 0.8)))
    further = rng.choice(near, round(lines_each * buses) - in_tree.sum(), replace=False)
    numbers = 1 + np.argsort(depth_first_order(tree, 0, directed=False)[0])
    return numbers[np.vstack([sides[in_tree], sides[further]])]


def synthetic(buses, folder, lines_each=1.25):
    """Every fourth bus has a GENROU with exciter and governor, and the rest a load."""
    rng, numbers = np.random.default_rng(0), range(1, buses + 1)
    plants, lines = numbers[::4], network(buses, lines_each, rng)
    sections = [
        [f"{bus},'',230,{3 if bus == 1 else 2 if bus in plants else 1}" for bus in numbers],
        [f"{bus},'1',1,1,1,{rng.uniform(45, 55):.1f},12" for bus in numbers if bus not in plants],
        [],
        [f"{bus},'1',150,0,200,-200,1.02,0,250,0.002,0.22" for bus in plants],
        [f"{near},{far},'1',0.004,{rng.uniform(0.04, 0.08):.3f},0.05" for near, far in lines],
    ]
    raw, dyr = folder / f"{buses}.raw", folder / f"{buses}.dyr"
    raw.write_text("0,100,33,0,1,60\n\n\n" + "".join("\n".join([*records, "0\n"]) for records in sections) + "Q\n")
    dyr.write_text(
        "".join(
            f"{bus} 'GENROU' 1 7 0.04 0.7 0.06 {rng.uniform(3, 7):.2f} 1 1.8 1.7 0.3 0.5 0.22 0.15 0.1 0.35 /\n"
            f"{bus} 'IEEET1' 1 0.02 40 0.06 6 -5 1 0.5 0.06 1 0 2.9 0.08 3.9 0.33 /\n"
            f"{bus} 'TGOV1' 1 0.05 0.5 1.2 0 2 7 0 /\n"
            for bus in plants
        )
    )
    return raw, dyr
