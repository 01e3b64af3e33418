"""Sums over all pairs of an ensemble's members, which are spread over the ranks."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.parallel import stacked, summed_share, teams_of

Within = Callable[[Array], tuple[float, Array]]
Between = Callable[[Array, Array], tuple[float, Array, Array]]
"""The sum over the unordered pairs of one block of members, or over those from two, and its gradient in each block."""


def sum_over_pairs(members: Array, comm: MPI.Comm, within: Within, between: Between) -> tuple[float, Array]:
    """This rank's share of the sum, and the whole gradient in its own members.

    Of p ranks, teams of about √p pool their members, and each rank of a team meets another team. So a rank holds
    2/√p of the ensemble, and its work comes in a few large blocks.
    """
    if comm.size == 1:
        return within(members)
    with teams_of(comm) as team:
        pooled, width = stacked(team, members), team.size
        counts, teams = comm.allgather(len(pooled)), comm.size // width
        value, gradient = 0.0, np.zeros_like(pooled)
        for shift in range(team.rank, teams, width):
            if not shift:
                value, gradient = within(pooled)
                continue
            source, target = (comm.rank + shift * width) % comm.size, (comm.rank - shift * width) % comm.size
            guests, returned = np.empty((counts[source], members.shape[1])), np.empty_like(pooled)
            comm.Sendrecv(pooled, target, recvbuf=guests, source=source)
            # Two teams meet twice, each time with half of the lower one's members.
            ours, theirs = np.s_[: len(pooled) // 2, :] if comm.rank < source else np.s_[:, len(guests) // 2 :]
            of_guests = np.zeros_like(guests)
            part, own, of_guests[theirs] = between(pooled[ours], guests[theirs])
            comm.Sendrecv(of_guests, source, recvbuf=returned, source=target)
            value += part
            gradient[ours] += own
            gradient += returned
        return value, summed_share(team, gradient, len(members))
