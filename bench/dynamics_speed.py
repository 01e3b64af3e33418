"""The three-bus ensemble on one core: parinv against batched NumPy and JAX, its derivatives, and how its cost grows.

./run pip install --target peers jax
PYTHONPATH=peers ./run python bench/dynamics_speed.py
"""

import importlib.util
import os
import sys
import time
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
import sympy
import three_bus
import three_bus_system

from parinv.base.memory import reuse_freed_blocks
from parinv.base.parallel import blocks_of
from parinv.base.randomness import Stream
from parinv.dynamics import Ensemble, ForcingDraws, Paths, Process, Start, Timeline

PATHS, STEPS, DT, INERTIA = 800, 1000, 0.01, 10.0
OBSERVED = [10, 13]
WEIGHTS = three_bus.mass(INERTIA) / DT
TOLERANCE = 1e-10
"""On the peers' last Newton update, after which their error is at rounding, as parinv's is."""


def fastest(*works, repeats=7):
    """The least CPU seconds of each. They take turns, so that a busy spell slows all alike."""
    seconds = np.full((repeats, len(works)), np.inf)
    for repeat, (index, work) in product(range(repeats), enumerate(works)):
        started = time.process_time()
        work()
        seconds[repeat, index] = time.process_time() - started
    return seconds.min(axis=0)


def loads(paths, steps):
    timeline = Timeline.regular(DT, steps)
    draws = ForcingDraws(dict.fromkeys("PQ", Process(0.002**0.5, offset=0.1)), Stream(1), timeline.times)(range(paths))
    return Paths(timeline, three_bus.X0, [INERTIA], {"P": 1.25 + 0.1 * draws["P"], "Q": 0.5 + 0.05 * draws["Q"]})


def analytic_jacobian(module):
    """The places of its nonzero entries, and a function that gives them."""
    x, (p, q) = sympy.symbols(three_bus_system.NAMES), sympy.symbols("P Q")
    jacobian = sympy.Matrix(three_bus_system.symbolic_sides(x, p, q)).jacobian(x).todok()
    return list(jacobian), sympy.lambdify([x, p, q], list(jacobian.values()), module, cse=True)


def numpy_peer():
    """All paths at once, with the analytic Jacobian and `linalg.solve`."""
    jacobian, entries = analytic_jacobian("numpy")

    def run(P, Q):
        state, matrix = np.tile(three_bus.X0[:, None], len(P)), np.zeros((len(P), 15, 15))
        outputs = []
        for p, q in zip(P.T[1:], Q.T[1:], strict=True):
            before = state.copy()
            for _ in range(25):
                for (row, column), values in zip(jacobian, entries(state, p, q), strict=True):
                    matrix[:, row, column] = values
                residual = WEIGHTS[:, None] * (state - before) - three_bus.rhs(state, p, q)
                update = np.linalg.solve(np.diag(WEIGHTS) - matrix, residual.T[..., None])[..., 0]
                state -= update.T
                if np.abs(update).max() < TOLERANCE:
                    break
            outputs.append(state[OBSERVED].T)
        return np.stack(outputs, axis=1)

    return run


def eliminated(matrix, right):
    """Sparse Gaussian elimination in a fixed order, which JAX traces into straight code."""
    pivots = [(i, i) for i in (5, 4, 6, 3, 2, 1, 0, 7, 8)] + [(11, 14), (14, 11), (10, 13), (13, 10), (9, 12), (12, 9)]
    rows = [{column: value for (r, column), value in matrix.items() if r == row} for row in range(15)]
    for done, (row, column) in enumerate(pivots):
        for other, _ in pivots[done + 1 :]:
            if column in rows[other]:
                factor = rows[other].pop(column) / rows[row][column]
                right[other] -= factor * right[row]
                rows[other] |= {c: rows[other].get(c, 0) - factor * v for c, v in rows[row].items() if c != column}
    solution = {}
    for row, column in reversed(pivots):
        solution[column] = (right[row] - sum(v * solution[c] for c, v in rows[row].items() if c != column)) / rows[row][
            column
        ]
    return [solution[column] for column in range(15)]


def jax_peer(sparse):
    """jit, vmap and scan: with `linalg.solve` or, if `sparse`, with parinv's own method written out by hand."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    places, entries = analytic_jacobian("jax")
    listed = SimpleNamespace(array=list, sin=jnp.sin, cos=jnp.cos, exp=jnp.exp, sqrt=jnp.sqrt)

    def solved(matrix, right):
        if sparse:
            return eliminated(matrix, right)
        dense = jnp.zeros((15, 15)).at[tuple(np.transpose(list(matrix)))].set(jnp.array(list(matrix.values())))
        return list(jnp.linalg.solve(dense, jnp.array(right)))

    def step(before, load):
        def iterate(carried):
            state, _ = carried
            with patch.object(three_bus, "np", listed):
                sides = three_bus.rhs(state, *load)
            matrix = dict(zip(places, entries(state, *load), strict=True))
            matrix |= {(i, i): matrix.get((i, i), 0) - WEIGHTS[i] for i in range(7)}
            update = solved(matrix, [sides[i] - WEIGHTS[i] * (state[i] - before[i]) for i in range(15)])
            return [x - dx for x, dx in zip(state, update, strict=True)], reduce(jnp.maximum, map(abs, update))

        state, _ = jax.lax.while_loop(lambda carried: carried[1] > TOLERANCE, iterate, (before, 1.0))
        return state, jnp.stack([state[index] for index in OBSERVED])

    run = jax.jit(jax.vmap(lambda P, Q: jax.lax.scan(step, list(three_bus.X0), (P[1:], Q[1:]))[1]))
    compiled = run.lower(*np.zeros((2, PATHS, STEPS + 1))).compile()
    return lambda P, Q: np.asarray(compiled(P, Q))


def compare_with_peers(integrator):
    paths = loads(PATHS, STEPS)
    ours = integrator.run(paths).outputs[:, 1:]
    peers = {"NumPy, linalg.solve": (numpy_peer(), 1)}
    if importlib.util.find_spec("jax"):
        peers |= {"JAX, linalg.solve": (jax_peer(False), 1), "JAX, sparse elimination": (jax_peer(True), 5)}
    for name, (peer, repeats) in peers.items():

        def checked(peer=peer):
            assert np.abs(peer(*paths.series.values()) - ours).max() < 1e-10

        [theirs], [mine] = fastest(checked, repeats=repeats), fastest(lambda: integrator.run(paths), repeats=5)
        print(f"{name}: {theirs:.2f} s, parinv: {mine:.3f} s, ratio {theirs / mine:.1f}")


def time_derivatives(integrator):
    """As a fit runs them: block by block, from the forward run to the gradient."""
    paths = loads(PATHS, STEPS)

    def draws(scenarios, with_slopes):
        return {name: rows[scenarios.start : scenarios.stop] for name, rows in paths.series.items()}

    draws.processes, draws.at = paths.series, lambda values: draws
    start = Start(dict(zip(three_bus_system.NAMES[:7], three_bus.X0, strict=False)))
    start = replace(start, guesses=dict(zip(three_bus_system.NAMES, three_bus.X0, strict=True)))
    model = Ensemble(integrator, paths.timeline, start, draws)
    blocks = blocks_of(range(PATHS), model.block_size)
    mean = {"P": [1.25], "Q": [0.5]}

    def evaluation(**settings):
        def evaluate():
            simulation = replace(model, known=mean, **settings).at(np.array([INERTIA]))
            outputs = [simulation.forward(block) for block in blocks]
            for block, values in zip(blocks, outputs, strict=True) if settings != {"derivatives": "none"} else ():
                simulation.pull_back(block, values)

        return evaluate

    cases = {
        "value and gradient by the tangent (the default for one or two parameters)": {},
        "value and gradient by the adjoint": {"derivatives": "adjoint"},
        "the same with no memory to spare, recomputing": {"derivatives": "adjoint", "memory": 0},
    }
    forward, *others = fastest(evaluation(derivatives="none"), *(evaluation(**case) for case in cases.values()))
    for title, seconds in zip(cases, others, strict=True):
        print(f"{title}: {seconds:.3f} s, {seconds / forward:.2f} forward runs")


def time_growth(integrator):
    sizes = [loads(PATHS, STEPS), loads(10 * PATHS, STEPS), loads(PATHS, 10 * STEPS)]
    base, wide, long = fastest(*(lambda paths=paths: integrator.run(paths) for paths in sizes), repeats=3)
    print(f"ten times the paths: {wide / base:.1f} times the time; ten times the steps: {long / base:.1f}")


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    reuse_freed_blocks()  # as every fit does
    three_bus_integrator = three_bus_system.integrator(outputs=["x11", "x14"])
    print(f"{PATHS} paths × {STEPS} steps, {three_bus_integrator.kernels.lanes} lanes")
    parts = {"peers": compare_with_peers, "derivatives": time_derivatives, "growth": time_growth}
    for part in sys.argv[1:] or parts:
        parts[part](three_bus_integrator)
