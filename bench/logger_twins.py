"""Twins with 25 loggers, five years of days and a tenth of the readings missing, with every statistic guessed wrong.

    ./run mpiexec -n 2 python bench/logger_twins.py [FIRST_SEED] [TWINS]

The records come from another simulator: finite volumes on a finer grid, exact in time by their eigenmodes. Each
statistic is guessed wrong by a random factor of about two. What the posterior expects is the bound that the Fisher
information and the priors set. Heads cannot tell one factor on T, S and the rain, so errors are also given without it.
"""

import sys

import numpy as np
import pandas as pd
from mpi4py import MPI
from scipy.interpolate import RegularGridInterpolator
from scipy.signal import lfilter
from scipy.sparse import diags_array, eye_array, kron
from scipy.spatial.distance import cdist
from scipy.special import k1

import parinv as pv
from parinv.base.randomness import NINETY_PERCENT

SIDE, CELLS, MESH, WELLS, DAYS, WARM_UP = 5000.0, 48, 16, 25, 1825, 1500
MEANS, STDS, RANGE = {"m": np.log(500), "s": np.log(0.05)}, {"m": 1.0, "s": 0.7}, 2500.0
RAIN, LENGTH, DURATION, NOISE = 3e-3, 3000.0, 1.0, 0.01
AXIS = SIDE * (np.arange(CELLS) + 0.5) / CELLS
CENTRES = np.stack(np.meshgrid(AXIS, AXIS, indexing="ij"), axis=-1).reshape(-1, 2)


def at(points, values):
    """From the cells' centres."""
    return RegularGridInterpolator((AXIS, AXIS), values.reshape(CELLS, CELLS, -1), bounds_error=False, fill_value=None)(
        points
    )


def true_fields(generator):
    scaled = (np.sqrt(8) / RANGE * cdist(CENTRES, CENTRES)).clip(1e-9)
    root = np.linalg.cholesky(scaled * k1(scaled))
    return {name: MEANS[name] + STDS[name] * root @ generator.standard_normal(len(root)) for name in MEANS}


def heads(fields, points, generator):
    """(days, wells), with the head fixed on all sides."""
    steps, ends = diags_array([1.0, -1.0], offsets=[0, -1], shape=(CELLS + 1, CELLS)), eye_array(CELLS)
    across = [kron(steps, ends), kron(ends, steps)]
    stiffness = sum(each.T @ diags_array(2 / (abs(each) @ np.exp(-fields["m"]))) @ each for each in across)
    scales = np.exp(-fields["s"] / 2)
    rates, modes = np.linalg.eigh(scales[:, None] * stiffness.toarray() * scales / (SIDE / CELLS) ** 2)
    modes *= scales[:, None]
    sizes, axes = np.linalg.eigh(np.exp(-(((AXIS[:, None] - AXIS) / LENGTH) ** 2)))
    patterns = np.kron(*[(axes * np.sqrt(sizes.clip(0)))[:, -10:]] * 2)
    kept = np.exp(-1 / DURATION)
    weather = lfilter([np.sqrt(1 - kept**2)], [1, -kept], generator.standard_normal((WARM_UP + DAYS, 100)), axis=0)
    state, series, read = np.zeros(len(rates)), [], at(points, modes)
    for load in RAIN * weather @ (patterns.T @ modes) + 1e-3 * modes.sum(axis=0):
        state = np.exp(-rates) * state - np.expm1(-rates) / rates * load
        series.append(read @ state)
    return 20 + np.array(series[WARM_UP:])


def records(fields, generator):
    """Each logger has a wrong datum and a seasonal cycle of its own."""
    points, days = SIDE * generator.uniform(0.1, 0.9, (WELLS, 2)), np.arange(1, DAYS + 1)
    seasons = 0.1 * np.sin(2 * np.pi * (days[:, None] / 365.25 + generator.random(WELLS)))
    levels = heads(fields, points, generator) + seasons + generator.normal(0, 0.5, WELLS)
    levels += generator.normal(0, NOISE, levels.shape)
    columns = {"x": np.tile(points[:, 0], DAYS), "y": np.tile(points[:, 1], DAYS), "time": np.repeat(days, WELLS)}
    return pd.DataFrame(columns).assign(head=levels.ravel()).sample(frac=0.9, random_state=generator)


def twin(seed):
    generator = np.random.default_rng(seed)
    fields = true_fields(generator)
    data = records(fields, generator)

    def wrong(value):
        return float(value * 2 ** generator.standard_normal())

    sides = dict.fromkeys(["left", "right", "top", "bottom"], 20)
    darcy = pv.Darcy(head=sides, storage="s", units={"length": "m", "time": "d"})
    rain = pv.FieldForcing(mean=wrong(1e-3), std=wrong(RAIN), length=max(wrong(LENGTH), 700), duration=wrong(DURATION))
    pde = pv.Pde(darcy, pv.BoxMesh(cells=[MESH, MESH], upper=[SIDE, SIDE]), rain)
    priors = {name: pv.Field(mean=MEANS[name], std=wrong(STDS[name]), range=wrong(RANGE)) for name in MEANS}
    estimate = pv.fit(pv.Problem(priors, [pv.Term(pde, data, wrong(NOISE))]), seed=seed, comm=MPI.COMM_SELF)
    row = {"seed": seed, "converged": estimate.summary["status"] == "converged"}
    for name, title in {"m": "T", "s": "S"}.items():
        points = estimate.points[name]
        weights = np.prod(np.where((points > 0) & (points < SIDE), 1.0, 0.5), axis=1) / MESH**2
        truth, std = at(points, fields[name])[:, 0], estimate.posterior.std(name)
        errors = estimate.values[name] - truth
        row |= {f"{title} prior": weights @ (truth - MEANS[name]) ** 2, f"{title} fit": weights @ errors**2}
        row |= {f"{title} expected": weights @ std**2, f"{title} bias": weights @ errors}
        row[f"{title} pattern"] = weights @ (errors - weights @ errors) ** 2
        row[f"{title} coverage"] = weights @ (np.abs(errors) <= NINETY_PERCENT * std)
    print(" ".join(f"{key}={value:.3g}" for key, value in row.items()), flush=True)
    return row


if __name__ == "__main__":
    world, first, count = MPI.COMM_WORLD, *map(int, [*sys.argv[1:], *["101", "20"][len(sys.argv) - 1 :]])
    rows = world.allreduce([twin(seed) for seed in range(first, first + count)[world.rank :: world.size]])
    means = pd.DataFrame(rows).mean()
    for title in "TS" if world.rank == 0 else ():
        prior, fit, expected = (means[f"{title} {key}"] ** 0.5 for key in ("prior", "fit", "expected"))
        pattern, bias, coverage = (means[f"{title} {key}"] for key in ("pattern", "bias", "coverage"))
        print(
            f"ln {title}: RMSE {fit:.3f}, or {fit / prior:.2f} of the prior mean's {prior:.3f}, and "
            f"{pattern**0.5 / prior:.2f} without the level; the posterior expects {expected / prior:.2f}. "
            f"Bias {bias:+.3f}, coverage {coverage:.1%}, converged {means['converged']:.0%}"
        )
