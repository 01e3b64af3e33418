"""The time that traced ranks would take with a core each, on a stated network."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

MARK, SEND, RECEIVE, ENTER, LEAVE, NOTHING, IMAGINED = range(7)
EVENT = np.dtype([("seconds", "f8"), ("key", "u8"), ("bytes", "i8"), ("kind", "i4"), ("ranks", "i4")])
NETWORK = "network"


@dataclass(frozen=True)
class Network:
    latency: float = 2e-6
    bandwidth: float = 10e9

    def collective(self, ranks: int, size: int) -> float:
        """Up a binary tree and down again."""
        return 2 * math.ceil(math.log2(ranks)) * self.latency + size / self.bandwidth if ranks > 1 else 0.0


Moment = tuple[float, int | str, "Moment | None"]
"""A time, what took up the stretch before it, and the moment at which that began."""


@dataclass
class Replay:
    """A message arrives after it is sent, and a collective ends after its last rank has entered it."""

    network: Network
    messages: int = 0
    bytes: int = 0
    """Both are over all real ranks. A collective counts as a message from each."""
    _in_flight: defaultdict[int, deque[Moment]] = field(default_factory=lambda: defaultdict(deque))
    _entered: defaultdict[tuple[int, int], list[tuple[Moment, int]]] = field(default_factory=lambda: defaultdict(list))
    _ends: list[Moment] = field(default_factory=list)

    def critical_path(self, traces: list[Path]) -> Counter[int | str]:
        """Its seconds by the number of the phase, and those on the `NETWORK`."""
        waiting = deque((self._rank(np.fromfile(each, EVENT)), -1) for each in traces)
        stuck = 0
        while waiting:
            rank, before = waiting.popleft()
            if (reached := next(rank, None)) is not None:
                waiting.append((rank, reached))
            stuck = stuck + 1 if reached == before else 0
            if stuck > len(traces):
                raise RuntimeError("the traces wait for a message that none of them has")
        seconds, moment = Counter[int | str](), max(self._ends, key=_time)
        while earlier := moment[2]:
            seconds[moment[1]] += moment[0] - earlier[0]
            moment = earlier
        return seconds

    def _rank(self, events: np.ndarray):
        """It yields the number of its event whenever that must wait for another rank."""
        now: Moment = (0.0, 0, None)
        phase, entered, left, network = 0, Counter[int](), Counter[int](), self.network
        for number, (seconds, key, size, kind, ranks) in enumerate(events.tolist()):
            now = (now[0] + seconds, phase, now[2] if now[1] == phase and now[2] else now)
            if kind == MARK:
                phase = key
            elif ranks == 1 or kind == NOTHING:
                continue
            elif kind == SEND:
                now = (now[0] + size / network.bandwidth, NETWORK, now)
                self._in_flight[key].append((now[0] + network.latency, NETWORK, now))
            elif kind == RECEIVE:
                while not self._in_flight[key]:
                    yield number
                now = max(now, self._in_flight[key].popleft(), key=_time)
            elif kind == ENTER:
                entered[key] += 1
                self._entered[key, entered[key]].append((now, size))
            elif kind == LEAVE:
                left[key] += 1
                while len(all_in := self._entered[key, left[key]]) < ranks:
                    yield number
                last, most = max((each for each, _ in all_in), key=_time), max(each for _, each in all_in)
                now = max(now, (last[0] + network.collective(ranks, most), NETWORK, last), key=_time)
            else:
                now = (now[0] + network.collective(ranks, size), NETWORK, now)
            if kind in (SEND, ENTER, IMAGINED):
                self.messages, self.bytes = self.messages + 1, self.bytes + size
        self._ends.append(now)


def _time(moment: Moment) -> float:
    return moment[0]
