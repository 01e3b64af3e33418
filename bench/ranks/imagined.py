"""One real group, which does its share of the work of many. Its times are right, and its results are not."""

import pickle

import numpy as np
from mpi4py import MPI
from ranks.tracing import imagined

from parinv.base.parallel import Layout, team_size


class Crowd(MPI.Intracomm):
    """The ranks of a real communicator, and so many `copies` of them that say the same as these."""

    copies = 1

    @classmethod
    def of(cls, real, copies):
        crowd = cls(real)
        crowd.real, crowd.copies = real, copies
        return crowd

    @property
    def size(self):
        return self.real.size * self.copies

    def Split(self, colour, key):
        """Only `teams_of` asks."""
        with imagined(self.copies, 8 * self.copies):
            return Crowd.of(self.real, team_size(self.copies))

    def Free(self):
        pass

    def allreduce(self, value, op=MPI.SUM):
        value = self.real.allreduce(value, op)
        with imagined(self.copies, 2 * len(pickle.dumps(value))):
            return value * self.copies if op == MPI.SUM else value

    def Allreduce(self, _, values):
        self.real.Allreduce(MPI.IN_PLACE, values)
        with imagined(self.copies, 2 * values.nbytes):
            values *= self.copies

    def bcast(self, value, root=0):
        value = self.real.bcast(value)
        with imagined(self.copies, 2 * len(pickle.dumps(value))):
            return value

    def Bcast(self, values):
        self.real.Bcast(values)
        with imagined(self.copies, 2 * values.nbytes):
            pass

    def allgather(self, value):
        values = self.real.allgather(value)
        with imagined(self.copies, self.size * len(pickle.dumps(value))):
            return values * self.copies

    def Allgatherv(self, own, whole):
        with imagined(self.size, whole[0].nbytes):
            _fill_like(whole[0], own[0])

    def Reduce_scatter(self, whole, own, counts):
        with imagined(self.copies, whole.nbytes):
            own[:] = whole[: len(own)]

    def Sendrecv(self, sent, target, recvbuf, source):
        with imagined(2, sent.nbytes):
            _fill_like(recvbuf, sent)


def _fill_like(rows, example):
    """Others' rows differ from these, since points that coincide take a slower way."""
    rows[:] = example.std() * np.random.default_rng().uniform(-1, 1, rows.shape)


class BusiestGroup(Layout):
    """It is the first group, which does what only one need do, and it has the largest share too."""

    @classmethod
    def among(cls, groups, within):
        return cls(Crowd.of(within, groups), Crowd.of(MPI.COMM_SELF, groups), within)

    def share(self, count):
        return range(-(-count // self.groups))
