"""Running a model outside a fit: its members, and their moments."""

import numpy as np

from parinv.base.chain import Array, Model, MomentModel, Moments
from parinv.base.parallel import Layout, blocks_of, together
from parinv.scores.noise import with_moments


def all_members(model: Model, parameters: Array, count: int, layout: Layout) -> Array:
    """A small ensemble, whole, on every rank."""
    with together(layout.world):
        simulation = model.at(parameters)
    with together(layout.world):
        own = [simulation.forward(block) for block in blocks_of(layout.share(count), model.block_size)]
    return np.concatenate([block for share in layout.across.allgather(own) for block in share])


def ensemble_moments(model: Model | MomentModel, parameters: Array, count: int, layout: Layout) -> Moments:
    """Of each member's outputs, laid end to end."""
    with together(layout.world):
        simulation = with_moments(model, parameters, layout)
    return simulation.moments(count)
