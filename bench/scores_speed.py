"""Scores with their gradients against scoringrules' values alone, and the energy score against a matrix product.

PYTHONPATH=peers ./run python bench/scores_speed.py     after ./run pip install --target peers scoringrules numba
"""

import sys

import numpy as np
from harness import median_seconds

from parinv.base.memory import peak_bytes
from parinv.scores import Energy, Variogram

rng = np.random.default_rng(0)


def against_a_matrix_product(members=20_000, outputs=300):
    ensemble, score, square = (
        rng.normal(size=(members, outputs)),
        Energy(rng.normal(size=outputs)),
        np.ones((3000, 3000)),
    )
    seconds, product = median_seconds(lambda: score(ensemble), lambda: square @ square, repeats=2)
    # Each unordered pair takes an inner product, and a multiple of each member added to the other's gradient.
    rate, best = 3 * members**2 * outputs / seconds, 2 * 3000**3 / product
    print(f"energy, {members} × {outputs}: {seconds:.1f} s and {peak_bytes() / 1e6:.0f} MB")
    print(f"    {rate / 1e9:.1f} GFlop/s, {rate / best:.0%} of a large matrix product's {best / 1e9:.1f}")


def against_scoringrules(members=800, outputs=1000):
    import scoringrules

    scoringrules.set_config(numba=True)
    ensemble, observed = rng.normal(size=(members, outputs)), rng.normal(size=outputs)
    pairs = {
        "energy": (Energy(observed), lambda: scoringrules.es_ensemble(observed, ensemble)),
        "variogram": (
            Variogram(observed),
            lambda: scoringrules.vs_ensemble(observed, ensemble, p=2.0),
        ),
    }
    for name, (score, peer) in pairs.items():
        ours, theirs = median_seconds(lambda: score(ensemble), peer, repeats=9)  # noqa: B023
        print(f"{name}, {members} × {outputs}: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f} times faster")
        print(f"    the values differ by {abs(score(ensemble)[0] / peer() - 1):.0e}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["large", "peer"]:
        {"large": against_a_matrix_product, "peer": against_scoringrules}[part]()
