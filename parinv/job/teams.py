"""Running a sweep's cases, each on the first team of ranks that is free."""

import gc
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from mpi4py import MPI

from parinv.base.errors import Failure, InputError
from parinv.base.memory import bytes_per_rank, collect_garbage
from parinv.base.parallel import Layout, on_root, together
from parinv.base.progress import Progress
from parinv.job.cases import Case
from parinv.job.claims import turns
from parinv.job.execute import Request, execute
from parinv.job.failure import attempt
from parinv.job.plan import Plan
from parinv.storage.folder import Busy

_ELSEWHERE = -1


class Teams:
    """Every rank of `world` makes it, and calls its methods."""

    def __init__(self, plan: Plan, request: Request, world: MPI.Intracomm) -> None:
        size = plan.job.sweep.ranks_per_case
        if world.size % size:
            raise InputError(f"{plan.job_file}: sweep.ranks_per_case = {size} does not divide {world.size} rank(s)")
        self._plan, self._request, self._world = plan, request, world
        self._layout = Layout.split(world, world.size // size)
        # A team cannot see the others that share its nodes.
        memory = bytes_per_rank(world, plan.job.resources.bytes_per_rank)
        self._memory = f'resources.memory_per_rank="{memory / 1024:.0f}K"'

    def rounds(self, cases: list[Case], progress: Progress) -> Iterator[None]:
        """Run the cases that are due, those that may kill the sweep last. It yields after each round, for saving."""
        for deaths, due in self._by_deaths(cases):
            if deaths:
                numbers = ", ".join(str(case.number) for case in due[:20])
                progress.say(f"Trying again what was killed before: case {numbers}")
            # A death takes every running case with it. So one that has died twice runs alone, and can harm no other.
            self._run_all(due, teams=1 if deaths > 1 else self._layout.groups)
            yield

    def _by_deaths(self, cases: list[Case]) -> list[tuple[int, list[Case]]]:
        world, own = self._world, []
        cases = list({case.name: case for case in cases}.values())  # those that differ only in label share a folder
        with together(world):
            for position in range(world.rank, len(cases), world.size):
                deaths = cases[position].record_deaths()
                own += [(position, deaths)] * cases[position].is_due()
        rounds: dict[int, list[Case]] = defaultdict(list, {0: []})
        for position, deaths in sorted(each for part in world.allgather(own) for each in part):
            rounds[deaths].append(cases[position])
        return sorted(rounds.items())

    def _run_all(self, cases: list[Case], teams: int) -> None:
        team, index, stop = self._layout.within, self._layout.across.rank, self._request.stop
        claims = self._plan.out / f".claims-{self._world.bcast(secrets.token_hex(8))}"
        own = turns(len(cases) if index < teams else 0, index, teams, claims)
        due = (cases[position] for position in own if cases[position].is_due())  # another run may have done it since
        is_first = True
        with together(self._world):
            while not max(team.allgather(stop.requested())) and (case := on_root(team, partial(next, due, None))):
                self._run(case, team)
                collect_garbage(team)
                if is_first:  # what is left lasts: the stack and the list of cases, too much to search after each case
                    gc.freeze()
                    is_first = False
        gc.unfreeze()
        if self._world.rank == 0:
            shutil.rmtree(claims, ignore_errors=True)

    def _run(self, case: Case, team: MPI.Intracomm) -> None:
        def work() -> int:
            try:
                on_root(team, case.record_start)
                with together(team):
                    request = self._plan.request_for(case, self._request, self._memory)
                execute(request, team, Progress(speaks=False), report=False)
            except Busy:  # another allocation has this case
                return _ELSEWHERE
            return 0

        if (outcome := attempt(work, team)) != _ELSEWHERE:
            on_root(team, partial(case.record_end, outcome.message if isinstance(outcome, Failure) else ""))
        if team.rank == 0:
            count, status = len(self._plan.numbers), case.outcome()["status"]
            # In one write, or the teams' lines get mixed.
            print(f"case {case.number} of {count} ({case.title}): {status}\n", end="", flush=True)
