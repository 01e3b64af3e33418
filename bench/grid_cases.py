"""The grids that the benchmarks run on: public cases beside the checkout, and synthetic ones of any size.

./run pip install --target peers andes==2.0.0
PYTHONPATH=peers ./run python bench/grid_cases.py [cases [NAME...]] [traces] [modes]

As a script it checks and rests every whole case, follows PSS/E's traces, and compares modes with ANDES's.
"""

import json
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import ROOT
from scipy.linalg import eigvals
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, depth_first_order, minimum_spanning_tree
from scipy.spatial import Delaunay

from parinv.dynamics import Integrator, Kernels
from parinv.grid import declared, kind_of, read_dyr, resting
from parinv.grid.rest import evaluated
from parinv.job.execute import study_of
from parinv.series.examination import first_ensemble

PUBLIC, STARTER = ROOT.parent / "shared/data/grid", ROOT / "parinv/starters/grid"
CASES = {
    "kundur": (PUBLIC / "andes/kundur.raw", PUBLIC / "andes/kundur_full.dyr"),
    "ieee39": (PUBLIC / "uqgrid/IEEE39_v33.raw", PUBLIC / "uqgrid/IEEE39.dyr"),
    "valley": (STARTER / "valley.raw", STARTER / "valley.dyr"),
}
WHOLE = {
    path.stem: (path.with_name(path.stem.removesuffix("_classical") + ".raw"), path)
    for path in sorted(PUBLIC.glob("cases/*.dyr"), key=lambda path: path.stat().st_size)
}
TRACES = [
    # The folder, its DYR and CSV files, the line that trips, and the columns after the time.
    (".", "*GENROU.dyr", "*GENROU.csv", (101, 102), "delta_102"),
    (".", "*NO_SAT.dyr", "*NO_SAT.csv", (101, 102), "delta_102"),
    ("GENROE", "*.dyr", "*.csv", (101, 102), "delta_102"),
    ("GENSAL", "*.dyr", "*.csv", (101, 102), "delta_102"),
    ("GAST", "*.dyr", "*.csv", (101, 102), "delta_102 field_102"),
    ("TGOV1", "*.dyr", "*.csv", (101, 102), "delta_102 field_102"),
    ("AC1A", "*.dyr", "*.csv", (101, 102), "delta_102 vm_102"),
    ("HYGOV", "*.dyr", "*.csv", (101, 102), "vm_102 delta_102 speed_102"),
    ("IEEEST", "*.dyr", "*.csv", (101, 102), "field_102 vm_102"),
    (
        "SEXS",
        "*.dyr",
        "*.csv",
        (101, 102),
        "vm_102 MW_101_103 Mvar_101_103 MW_103_101 Mvar_103_101 field_102 mechanical_102",
    ),
    ("EXST1", "*.dyr", "*.csv", (1, 4), "vm_1 vm_2 vm_3 vm_4 speed_2 field_2"),
    ("ESST1A", "*.dyr", "*.csv", (1, 4), "vm_2 vm_3 pace_2 field_2"),
    ("RENA", "*DEFAULT_FLAG.dyr", "*DEFAULT_FLAGS.csv", (101, 103), "P_103 Q_103 vm_103"),
    ("RENA", "*FREQ_FLAG.dyr", "*FREQ_FLAG.csv", (101, 103), "P_103 Q_103 vm_103"),
]
UNTRACED = ["ESST3A", "ESST4B", "EXAC1", "EXAC2", "ESDC2A", "IEEEG1", "IEESGO", "ST2CUT"]
TOLERANCES = {"delta": 0.1, "field": 0.05}
"""The others' is 2e-3 pu."""


def grid_study(files, *settings):
    """A twin experiment on a RAW and a DYR file."""
    with tempfile.TemporaryDirectory() as folder:
        job, (raw, dyr) = Path(folder, "job.toml"), (json.dumps(str(path)) for path in files)
        job.write_text(f'[model]\nkind = "grid"\nraw = {raw}\ndyr = {dyr}\nignore = ["Toggle"]\n[truth]\n')
        return study_of(job, *settings)


def machines_in(files):
    return system_of(grid_study(files)).machines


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


def system_of(study):
    return study.problem.terms[0].model.reader.system


def whole_case(name):
    """`check`, and then 10 s with nothing to disturb the grid."""
    settings, started = ["model.unmodelled=load", "model.ignore=[]"], time.perf_counter()
    checked = (study := grid_study(WHOLE[name], *settings)).check()
    seconds, memory = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    machines = system_of(study).machines
    watched = [f"{kind}_{each.label}" for each in machines if each.has_rotor for kind in ("delta", "speed")]
    watched += sorted({f"vm_{each.generator.bus}" for each in machines})
    steady = ["parameters.load_noise=0", f"observations={{quantities={watched}, duration=10}}"]
    ensemble = first_ensemble(setup := grid_study(WHOLE[name], *settings, *steady).formulation.simulators[0].setup)
    drift = np.ptp(ensemble.at(setup.box.start).forward(range(1))[0], axis=0).max()
    print(
        f"{name}: {len(machines)} units and {len(checked.summary['modes'])} modes, checked in {seconds:.0f} s with "
        f"{memory:.2f} GB so far; the greatest real part is {checked.summary['modes'][0][0]:.2g}/s; "
        f"in 10 s nothing moves by more than {drift:.1g}",
        *(finding for finding in checked.findings if "most part" in finding),
        flush=True,
    )


def trace_errors(folder, dyr, csv, trip, columns):
    """The greatest difference from each of PSS/E's columns, in degrees or per unit."""
    [raw], [dyr], [csv] = ((PUBLIC / "psse_reference" / folder).glob(pattern) for pattern in ("*.raw", dyr, csv))
    times, *theirs = np.loadtxt(csv, delimiter=",").T
    timing = ["model.dt=0.005", f"observations={{interval=0.005, duration={times[-1] + 0.005}}}"]
    study = grid_study((raw, dyr), f"events=[{{trip={list(trip)}, circuit=1, at=1.0}}]", *timing)
    ensemble = first_ensemble(setup := study.formulation.simulators[0].setup)
    system = replace(ensemble.integrator.system, outputs=ensemble.integrator.system.unknowns)
    integrator = Integrator(Kernels(system), "trapezoid", ensemble.initial(setup.box.start)[0])
    path = replace(ensemble, integrator=integrator).at(setup.box.start).forward(range(1))[0]
    unknowns = dict(zip(system.unknowns, path.T, strict=True))
    # PSS/E writes the instant of the trip on one side of it or on both, and rounds its times.
    steps = np.rint(times / 0.005).astype(int)
    kept = steps != 200
    errors = {}
    for name, values in zip(columns.split(), theirs, strict=True):
        scale = system_of(study).case.mva if name.startswith("M") else 1
        errors[name] = np.abs(quantity(name, system_of(study), unknowns)[steps] - values / scale)[kept].max()
    return errors


def quantity(name, grid, unknowns):
    """Such as field_102, from a path of all the unknowns."""
    kind, bus, *far = name.split("_")
    voltage, *other = (unknowns[f"vr.{each}"] + 1j * unknowns[f"vi.{each}"] for each in (bus, *far))
    if far:
        [line] = (each for each in grid.case.branches if set(each.buses) == {int(bus), int(far[0])})
        power = voltage * np.conj(line.admittance[0] * voltage + line.admittance[1] * other[0])
        return power.real if kind == "MW" else power.imag
    if kind == "vm":
        return abs(voltage)
    [machine] = (each for each in grid.machines if each.label == bus)
    values = resting([machine], grid.case, grid.flow, 0.005).values
    values |= {name.partition(".")[0]: path for name, path in unknowns.items() if name.partition(".")[2] == bus}
    signals = {name: evaluated(signal, values, {}) for name, signal in declared(kind_of(machine))[0].signals.items()}
    power = voltage * (signals["ir"] - 1j * signals["ii"]) * values["base"]
    signals |= {"P": power.real, "Q": power.imag}
    if machine.has_rotor:
        signals |= {"delta": np.degrees(values["delta"]), "speed": values["speed"], "pace": 1 + values["speed"]}
    return np.broadcast_to(signals[kind], voltage.shape)


def traces():
    for trace in TRACES:
        told = []
        for name, error in trace_errors(*trace).items():
            allowed = 0.01 if trace[0] == "." else TOLERANCES.get(name.partition("_")[0], 2e-3)
            told.append(f"{name} {error:.2g}" + f" (MISSES {allowed})" * int(error > allowed))
        print(f"{trace[0]}/{trace[2]}: {', '.join(told)}", flush=True)


def andes_modes(files):
    """Those of its own analysis, and those of its equations by differences.

    Its analysis holds the source voltage of ESST3A and ESST4B fixed, and counts meters that feed nothing.
    """
    import andes

    andes.config_logger(stream_level=50, file=False)
    peer = andes.load(str(files[0]), addfile=str(files[1]), no_output=True, default_config=True)
    peer.PFlow.run()
    peer.EIG.run()
    dae, rest = peer.dae, np.concatenate([peer.dae.x, peer.dae.y])

    def equations(point):
        dae.x[:], dae.y[:] = np.split(point, [dae.n])
        peer.vars_to_models()
        peer.TDS.fg_update(peer.exist.pflow_tds)
        return np.concatenate([dae.f, dae.g])

    slopes = np.array([(equations(rest + step) - equations(rest - step)) / 2e-7 for step in 1e-7 * np.eye(len(rest))]).T
    _, groups = connected_components(coo_array(slopes), connection="strong")
    looped = np.ix_(*[groups == groups[peer.GENROU.omega.a[0]]] * 2)
    return peer.EIG.mu, eigvals(slopes[looped], np.diag([*dae.Tf, *np.zeros(dae.m)])[looped])


def as_in_andes(machine, grid):
    """The values that make up for ANDES's conventions."""
    values = {name: value[0] for name, value in resting([machine], grid.case, grid.flow, 0.01).values.items()}
    # It does not divide the mechanical power by the speed, which is to add that power to D.
    changed = {"D": values["D"] - values["mechanical0"]}
    if values.get("KE") == 0:  # which it takes as it stands
        changed["KE"] = 1e-9
    if "KI" in values:  # whose currents it leaves on the system's base
        changed |= {name: values[name] * values["base"] for name in ("KI", "exciter_XL")}
    models = {device.name for device in machine.devices.values()}
    if "IEESGO" in models:  # whose gain it leaves there too
        changed["K1"] = values["K1"] / values["base"]
    if "ESDC2A" in models:  # whose sensor it does not connect
        changed["TR"] = 0
    return changed


def mode_errors(files):
    """How far the furthest of ANDES's modes between 0.01 and 100/s is from a partner of its own among parinv's."""
    grid = system_of(grid_study(files))
    settings = [
        f"parameters.{name}_{machine.label}={value}"
        for machine in grid.machines
        for name, value in as_in_andes(machine, grid).items()
    ]
    ours = np.array(grid_study(files, *settings).check().summary["modes"]) @ [1, 1j]
    told = []
    for how, found in zip(("its analysis", "its equations"), andes_modes(files), strict=True):
        theirs = found[(abs(found) > 0.01) & (abs(found) < 100)]
        errors = np.abs(theirs[:, None] - ours) / np.abs(theirs)[:, None]
        told.append(f"{len(theirs)} modes of {how} within {errors[linear_sum_assignment(errors)].max():.2g}")
    return "; ".join(told)


def record_text(bus, device):
    values = [field.text for field in device.record.fields[3:]]
    if device.name == "IEESGO":  # the cases' have no gain
        values[device.model.layout.index("K1")] = "20"
    return f"{bus} '{device.name}' 1 {' '.join(values)} /\n"


def modes():
    """Each model's first record in a whole case, on the machines of Kundur's system; then WECC-179 as it is."""
    raw, dyr = CASES["kundur"]
    machines = [each for each in read_dyr(dyr).devices if each.name == "GENROU"]
    first = {each.name: each for _, dyr in reversed(WHOLE.values()) for each in reversed(read_dyr(dyr).devices)}
    for name in UNTRACED:
        records = [(each.bus, device) for each in machines for device in (each, first[name])]
        records += [(each.bus, first["EXST1"]) for each in machines if first[name].model.role == "stabiliser"]
        with tempfile.TemporaryDirectory() as folder:
            text = "".join(record_text(bus, device) for bus, device in records)
            (dyr := Path(folder, "case.dyr")).write_text(text)
            print(f"{name}: {mode_errors((raw, dyr))}", flush=True)
    print(f"wecc179: {mode_errors(WHOLE['wecc179'])}")


if __name__ == "__main__":
    asked = sys.argv[1:] or ["cases", "traces", "modes"]
    if "cases" in asked:
        for name in [name for name in WHOLE if name in asked] or WHOLE:
            whole_case(name)
    if "traces" in asked:
        traces()
    if "modes" in asked:
        modes()
