"""Strong and weak scaling by phase: modelled from traces on any machine, or measured on a cluster.

./run python bench/scaling.py [NAME...] [--ranks N...] [--out DIR]    the model
./run python bench/scaling.py --trial                                the model against the wall time of two ranks
python bench/scaling.py --launcher "srun --mpi=pmix" --cores 256     wall times, in an allocation

Up to 32 real ranks share the cores. Their CPU time outside MPI and their messages are traced, and replayed as if each
had a core and the stated network. Past 32, only the busiest group is real, and its messages to the others are counted.
"""

import argparse
import json
import shlex
import statistics
from collections import Counter
from pathlib import Path

import pandas as pd
from matplotlib import colormaps, rc_context
from ranks.launching import launch, traced
from ranks.replay import Network, Replay
from ranks.workloads import WORKLOADS

from parinv.report.style import STYLE, new_figure

MOST_REAL = 32


def measured(name, size, ranks, arguments):
    """The median of its repeats, after the first."""
    workload, folder = WORKLOADS[name](arguments.out, size), arguments.out
    groups = arguments.groups or workload.groups(ranks)
    real = ranks if arguments.launcher or ranks <= MOST_REAL else ranks // groups
    launcher = shlex.split(arguments.launcher) if arguments.launcher else traced(folder)
    found = json.loads(
        launch(launcher, real, "-m", "mpi4py", "-m", "ranks.worker", name, folder, size, ranks, groups).splitlines()[-1]
    )
    repeats = range(len(found["walls"]))[len(found["walls"]) > 1 :]
    row = {"name": name, "size": size, "ranks": ranks, "layout": found["layout"], "answer": found.get("answer")}
    row |= {"most GiB": max(found["peaks"]) / 2**30, "median GiB": statistics.median(found["peaks"]) / 2**30}
    wall = statistics.median(found["walls"][each] for each in repeats)
    if arguments.launcher:
        return row | {"seconds": wall}, found["wall_phases"]
    names, paths = {int(key): title for each in found["phases"] for key, title in each.items()}, []
    for repeat in repeats:
        replay = Replay(Network(arguments.latency, arguments.bandwidth))
        paths.append(replay.critical_path([folder / f"trace-{repeat}-{rank}" for rank in range(real)]))
    path = sorted(paths, key=Counter.total)[len(paths) // 2]
    for trace in folder.glob("trace-*"):
        trace.unlink()
    row |= {"seconds": path.total(), "wall": wall if ranks <= arguments.cores else None}
    row |= {"messages a rank": replay.messages / real, "MB a rank": replay.bytes / real / 1e6}
    return row, {names.get(key, key): seconds for key, seconds in path.items()}


def runs(name, arguments):
    workload = WORKLOADS[name](arguments.out)
    workload.prepare()
    if arguments.trial:
        yield "trial", workload.trial_size, 2
        return
    counts = [4**each for each in range(9) if 4**each < arguments.cores] + [arguments.cores]
    counts = arguments.ranks or (counts if arguments.launcher else workload.ranks)
    yield from (("strong", arguments.size, ranks) for ranks in counts)
    if workload.weak_size:
        yield from (("weak", workload.weak_size * ranks, ranks) for ranks in sorted({1, *counts}))


def with_efficiencies(table):
    """Against the least work that any run took for its size, so that a cache which overflows does not flatter."""
    work = table["seconds"] * table["ranks"] / table["size"]
    return table.assign(efficiency=work.groupby(table["name"]).transform("min") / work)


def draw(table, phases, title, path):
    panels = list(table.groupby(["scaling", "name"], sort=False))
    figure, grid = new_figure(title, -(-len(panels) // 4), min(len(panels), 4), (3.6, 3.4))
    figure.suptitle(title)
    colours = {phase: colormaps["tab20"](number % 20) for number, phase in enumerate(phases.columns)}
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    for axes, ((scaling, name), rows) in zip(grid.flat, panels, strict=False):
        shares = phases.loc[rows.index].dropna(axis=1, how="all").fillna(0.0)
        shares = shares.div(rows["seconds"] * rows["efficiency"], axis=0).set_axis(rows["ranks"])
        shown = shares.loc[:, shares.max() > 0.02]
        shown.plot.bar(ax=axes, stacked=True, rot=0, color=colours, ylabel="time over the ideal")
        how = "weak scaling: the work grows with the ranks" if scaling == "weak" else f"{scaling} scaling"
        axes.set_title(f"{WORKLOADS[name].title}\n{how}", fontsize="medium")
        axes.margins(y=0.6)
        axes.legend(fontsize="x-small", loc="upper left", ncols=2)
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"Of {', '.join(WORKLOADS)}; by default all.")
    parser.add_argument("--ranks", type=int, nargs="+")
    parser.add_argument("--groups", type=int, help="By default those that parinv chooses.")
    parser.add_argument("--size", type=float, default=1.0, help="A factor on the work of strong scaling.")
    parser.add_argument("--trial", action="store_true")
    parser.add_argument("--launcher")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--latency", type=float, default=Network.latency, help="In seconds.")
    parser.add_argument("--bandwidth", type=float, default=Network.bandwidth, help="In bytes a second.")
    parser.add_argument("--out", type=Path, default=Path("results/scaling"))
    arguments, rows, by_phase = parser.parse_args(), [], []
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or WORKLOADS:
        for scaling, size, ranks in runs(name, arguments):
            row, seconds = measured(name, size, ranks, arguments)
            rows.append(row | {"scaling": scaling})
            by_phase.append(seconds)
            print(rows[-1], {phase: round(each, 4) for phase, each in seconds.items()}, flush=True)
    table, phases = with_efficiencies(pd.DataFrame(rows)), pd.DataFrame(by_phase)
    network = f"{arguments.latency * 1e6:g} µs and {arguments.bandwidth / 1e9:g} GB/s"
    title = "Wall times" if arguments.launcher else f"A model, from traces and a network of {network}"
    print(title, table.dropna(axis=1, how="all").to_string(index=False), sep="\n")
    table.join(phases).to_csv(arguments.out / "scaling.csv", index=False)
    with rc_context(STYLE):
        draw(table, phases, title, arguments.out / "scaling.png")
