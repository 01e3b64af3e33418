"""The ways to run a sweep: all of it, one case, or a bundle of cases as a task of an array."""

import re
from functools import partial

from mpi4py import MPI

from parinv.base.atomic import writing
from parinv.base.errors import InputError
from parinv.base.parallel import on_root, together
from parinv.base.progress import Progress
from parinv.job.cases import Case
from parinv.job.execute import Request
from parinv.job.gathering import exit_status, gather
from parinv.job.plan import Plan
from parinv.job.roster import Roster, as_listed, require_room_for_a_sweep
from parinv.job.teams import Teams
from parinv.storage.folder import Folder

UNTRIED = ".untried-"
"""With a bundle's number: a file that outlives its process only if a death has kept other cases from their turn."""


def sweep(request: Request, world: MPI.Intracomm, progress: Progress) -> int:
    """Run the cases that have no result yet, and gather all."""
    plan = _plan(request, world)
    teams = Teams(plan, request, world)
    on_root(world, partial(require_room_for_a_sweep, plan.out))
    with together(world):
        own = plan.checked(plan.part(world.rank, world.size), request)
    parts = world.gather(own) or []

    def enrol() -> Roster:
        with Folder(plan.out, plan.job_file, wait=True):
            roster = Roster.of(plan, [case for part in parts for case in part])
            roster.write()
            return roster

    roster = on_root(world, enrol)
    for _ in teams.rounds(roster.cases, progress):
        status = on_root(world, partial(gather, roster, progress, _stopped_by(request, world)))
    on_root(world, roster.remove)
    return status


def sweep_case(request: Request, world: MPI.Intracomm, progress: Progress, number: int) -> int:
    """Run one case, and gather all."""
    plan = _plan(request, world)
    if number not in plan.numbers:
        raise InputError(f"--case {number}: the sweep has {len(plan.numbers)} cases")
    teams = Teams(plan, request, world)
    cases = on_root(world, lambda: _enrolled(plan, range(number, number + 1), request))

    def gather_all(stopped_by: str) -> None:
        gather(_roster(plan, request), progress, stopped_by)

    for _ in teams.rounds(cases, progress):
        on_root(world, partial(gather_all, _stopped_by(request, world)))
    return on_root(world, partial(exit_status, cases))


def sweep_bundle(request: Request, world: MPI.Intracomm, progress: Progress, bundle: str) -> int:
    """Run the K-th of N equal parts, given as K/N, and touch no other case."""
    given = re.fullmatch(r"(\d{1,9})/(\d{1,9})", bundle)
    number, bundles = map(int, given.groups()) if given else (0, 0)
    if not 1 <= number <= bundles:
        raise InputError(f"--bundle {bundle}: write it as K/N, with K from 1 to N")
    plan = _plan(request, world)
    teams, untried = Teams(plan, request, world), plan.out / f"{UNTRIED}{number}"
    cases = on_root(world, lambda: _enrolled(plan, plan.part(number - 1, bundles), request))
    progress.say(f"Bundle {number} of {bundles} has {len(cases)} case(s); any that are done are passed over")
    on_root(world, writing(untried)(untried.touch))
    for _ in teams.rounds(cases, progress):
        on_root(world, writing(untried)(partial(untried.unlink, missing_ok=True)))
    return on_root(world, partial(exit_status, cases))


def close_sweep(request: Request, world: MPI.Intracomm, progress: Progress) -> int:
    """Gather all, once the bundles have ended."""

    def close() -> int:
        roster = _roster(Plan(request), request)
        status = gather(roster, progress)
        roster.remove()
        return status

    return on_root(world, close)


def _plan(request: Request, world: MPI.Intracomm) -> Plan:
    plan = on_root(world, partial(Plan, request))
    request.stop.limit(plan.job.resources.seconds)
    return plan


def _enrolled(plan: Plan, numbers: range, request: Request) -> list[Case]:
    """These cases. If the roster is missing or stale, the first task to see that checks all cases, and writes it."""
    own = plan.checked(numbers, request)
    if (listed := as_listed(plan, own)) is not None:
        return listed
    with Folder(plan.out, plan.job_file, wait=True):
        if (listed := as_listed(plan, own)) is not None:
            return listed
        roster = checked_roster(plan, request)
        roster.write()
    return [roster.cases[number - 1] for number in numbers]


def _roster(plan: Plan, request: Request) -> Roster:
    roster = Roster.read(plan.out)
    return roster if roster and roster.stamp == plan.stamp else checked_roster(plan, request)


def checked_roster(plan: Plan, request: Request) -> Roster:
    require_room_for_a_sweep(plan.out)
    return Roster.of(plan, plan.checked(plan.numbers, request))


def _stopped_by(request: Request, world: MPI.Intracomm) -> str:
    return max(world.allgather(request.stop.reason))
