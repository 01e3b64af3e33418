"""The objective and gradient of five years of loggers, on one core, against MODFLOW 6 and pyadjoint.

./run python bench/transient_speed.py [--quick]

MODFLOW, which must be on the path, makes one forward run and no gradient. pyadjoint takes one scenario of the recharge,
where parinv's objective has the exact statistics of all.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import count

import firedrake as fd
import firedrake.adjoint as adjoint
import numpy as np
from darcy_speed import CHOLMOD
from harness import JOBS, median_seconds
from scipy.interpolate import griddata
from taping import conditions_of

from parinv.base.memory import peak_bytes
from parinv.job.execute import study_of

IS_QUICK = "--quick" in sys.argv
CELLS, DAYS, TAPED_DAYS = (12, 200, 10) if IS_QUICK else (64, 1825, 365)
WIDTH, HEAD = 5000.0, 20.0
RAIN = np.random.default_rng(1).normal(1e-3, 3e-3, DAYS)


def loggers(days):
    return study_of(JOBS / "loggers.toml", f"model.mesh.cells=[{CELLS},{CELLS}]", f"observations.duration={days}")


def evaluation(study):
    """At a new point each time, since at the same one parinv would keep its solves."""
    total, numbers = study.formulation.total(), count()
    return lambda: total(0.3 * total.space.white_noise(study.run.stream.child(f"benchmark {next(numbers)}")))


def modflow_run(study, folder):
    """The true aquifer on a cell for each unknown. It reads one number a day, and writes the wells' heads."""
    import flopy  # it would count in parinv's memory

    [simulator], cells = study.formulation.simulators, 2 * CELLS
    side = WIDTH / (cells - 1)  # the outer cells' centres are on the boundary
    centres = np.meshgrid(np.linspace(0, WIDTH, cells), np.linspace(WIDTH, 0, cells))
    k, ss = (np.exp(griddata(simulator.domain.points, simulator.truth[n], tuple(centres))) for n in simulator.fields)
    simulation = flopy.mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
    flopy.mf6.ModflowTdis(simulation, nper=DAYS, perioddata=[(1.0, 1, 1.0)] * DAYS)
    flopy.mf6.ModflowIms(  # to a hundredth of the loggers' noise
        simulation, outer_dvclose=1e-3, inner_dvclose=1e-4, linear_acceleration="cg", relaxation_factor=0.97
    )
    model = flopy.mf6.ModflowGwf(simulation, modelname="loggers")
    flopy.mf6.ModflowGwfdis(model, nrow=cells, ncol=cells, delr=side, delc=side, top=1.0, botm=0.0)
    flopy.mf6.ModflowGwfnpf(model, k=k)
    flopy.mf6.ModflowGwfsto(model, ss=ss, transient={0: True})
    flopy.mf6.ModflowGwfic(model, strt=HEAD)
    rim = [((0, *cell), HEAD) for cell in np.ndindex(cells, cells) if {0, cells - 1} & {*cell}]
    flopy.mf6.ModflowGwfchd(model, stress_period_data=rim)
    flopy.mf6.ModflowGwfrcha(model, recharge=dict(enumerate(RAIN.tolist())))
    places = np.rint(simulator.loggers.wells.points / side).astype(int).tolist()
    wells = [(f"w{number}", "head", (0, cells - 1 - y, x)) for number, (x, y) in enumerate(places)]
    flopy.mf6.ModflowUtlobs(model, continuous={"wells.csv": wells})
    simulation.write_simulation(silent=True)
    return lambda: subprocess.run([shutil.which("mf6")], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def taped_steps(study):
    """Least squares at the wells over `TAPED_DAYS` backward Euler steps, and its gradient in both fields."""
    [simulator] = study.formulation.simulators
    domain, space, dx = simulator.domain, simulator.forms.space, fd.dx(degree=4)
    m, s = (fd.Function(domain.space, val=simulator.truth[name].copy()) for name in simulator.fields)
    u, before, xi = fd.Function(space), fd.Function(space), fd.Function(domain.space)
    trial, test = fd.TrialFunction(space), fd.TestFunction(space)
    bilinear = (fd.exp(s) * trial * test + fd.exp(m) * fd.inner(fd.grad(trial), fd.grad(test))) * dx
    load = (fd.exp(s) * before + xi) * test * dx
    problem = fd.LinearVariationalProblem(bilinear, load, u, conditions_of(study), constant_jacobian=True)
    solver = fd.LinearVariationalSolver(problem, solver_parameters=CHOLMOD)
    readings = fd.FunctionSpace(fd.VertexOnlyMesh(domain.mesh, simulator.loggers.wells.points), "DG", 0)

    def evaluate():
        solver.invalidate_jacobian()
        u.assign(HEAD)
        adjoint.continue_annotation()
        with adjoint.set_working_tape():
            controls, misfit = [adjoint.Control(m), adjoint.Control(s)], 0.0
            for rate in RAIN[:TAPED_DAYS].tolist():
                before.assign(u)
                xi.assign(rate)
                solver.solve()
                misfit += fd.assemble((fd.assemble(fd.interpolate(u, readings)) - HEAD) ** 2 * fd.dx)
            adjoint.pause_annotation()
            slopes = adjoint.compute_derivative(misfit, controls)
        assert all(each.dat.data_ro.any() for each in slopes)

    return evaluate


def memory(days):
    evaluate = evaluation(loggers(days))
    for _ in range(2):
        evaluate()
    print(f"parinv's peak memory for {days:,} days: {peak_bytes() / 1e6:.0f} MB")


def main():
    for days in (DAYS, 10 * DAYS):  # first, since a process inherits the peak of its parent
        subprocess.run([sys.executable, __file__, *sys.argv[1:], "memory", str(days)], check=True)
    study = loggers(DAYS)
    [simulator] = study.formulation.simulators
    print(f"{simulator.forms.space.dim():,} unknowns, {len(simulator.loggers.wells.points)} wells, {DAYS:,} days")
    own, longer = median_seconds(evaluation(study), evaluation(loggers(10 * DAYS)), repeats=1 if IS_QUICK else 5)
    print(f"parinv, objective and gradient: {own:.2f} s")
    print(f"parinv, ten times as many days: {longer:.2f} s, {longer / own:.2f} times as long", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        run, taken = modflow_run(study, folder), []
        for _ in range(2):
            started = time.perf_counter()
            run()
            taken.append(time.perf_counter() - started)
    print(f"MODFLOW 6, the faster of two forward runs: {min(taken):.1f} s, {min(taken) / own:.1f} times parinv's")
    [taped] = median_seconds(taped_steps(study), repeats=1)
    whole = taped * DAYS / TAPED_DAYS
    print(
        f"pyadjoint: {taped:.1f} s for {TAPED_DAYS} of the steps; scaled to all, {whole:.0f} s, "
        f"{whole / own:.0f} times parinv's",
        flush=True,
    )


if __name__ == "__main__":
    memory(int(sys.argv[-1])) if "memory" in sys.argv else main()
