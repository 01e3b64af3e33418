"""Running a model outside a fit: its members, and their moments."""

import numpy as np

from parinv.base.chain import Array, Model, Moments, MomentSimulation
from parinv.base.parallel import Layout, blocks_of, together
from parinv.scores.base import moments_of


def own_members(model: Model, parameters: Array, count: int, layout: Layout) -> list[Array]:
    """This group's blocks of an ensemble of `count` scenarios."""
    with together(layout.world):
        simulation = model.at(parameters)
    with together(layout.world):
        return [simulation.forward(block) for block in blocks_of(layout.share(count), model.block_size)]


def all_members(model: Model, parameters: Array, count: int, layout: Layout) -> Array:
    """A small ensemble, whole, on every rank."""
    shares = layout.across.allgather(own_members(model, parameters, count, layout))
    return np.concatenate([block for share in shares for block in share])


def ensemble_moments(model: Model, parameters: Array, count: int, layout: Layout) -> Moments:
    if isinstance(model, MomentSimulation):
        with together(layout.world):
            model.at(parameters)
        return model.moments(count)
    blocks = own_members(model, parameters, count, layout)
    outputs = max(layout.across.allreduce([block.shape[1] for block in blocks]))
    return moments_of(blocks, outputs, layout.across)
