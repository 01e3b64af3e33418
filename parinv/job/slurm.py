"""Writing and submitting a batch script."""

import math
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from parinv.base.atomic import replacing
from parinv.base.errors import InputError, ParinvError
from parinv.job.execute import Request, naming, require_groups
from parinv.job.load import load_job, read_settings
from parinv.job.plan import Plan
from parinv.job.roster import Roster
from parinv.job.schema import ResourcesSection
from parinv.job.sweep import UNTRIED, checked_roster
from parinv.storage.folder import Folder, default_folder, free_name, require_room

SCRIPT = "job.sbatch"
_DEFAULT_SECONDS = 3600
_OUT_OF_TIME = 75
"""EX_TEMPFAIL. Each task of an array has a status of its own, whereas all share the sweep's files."""
_TOO_MANY_TASKS = re.compile("Invalid job array specification|MaxSubmitJob")


@dataclass(frozen=True)
class Batch:
    script: str
    out: Path
    roster: Roster | None
    """For the tasks of an array."""


def batch_of(request: Request, array: bool = False) -> Batch:
    """The script runs the job, as a sweep if it has one. Nothing is written yet."""
    options, roster = [], None
    if "sweep" in read_settings(request.job_file, request.settings):
        plan = Plan(request)
        command, out, resources, checked = "sweep", plan.out, plan.job.resources, checked_roster(plan, request)
        if array:
            roster = checked
            resources = resources.model_copy(update={"ranks": plan.job.sweep.ranks_per_case, "nodes": None})
    elif array:
        raise InputError(f"--array: {request.job_file} has no [sweep]")
    else:
        kind, job = load_job(request.job_file, request.settings)
        command, resources = "invert", job.resources
        with naming(request.job_file):
            require_groups(kind, resources.ranks, request.groups or resources.groups)
        out = request.out or default_folder(request.job_file, command, request.resume)
        require_room(out, overwrite=None, resume=request.resume)
        options = [["--resume"]]
    groups = request.groups or resources.groups
    out = out.resolve()
    if re.search(r'["\\\x00-\x1f]', str(out)):
        raise InputError(f"--out {out}: Slurm cannot write a log to a path with quotes, backslashes or line breaks")
    options += [["--set", setting] for setting in request.settings] + [["--groups", str(groups)]] * bool(groups)
    launcher = ["srun", "--kill-on-bad-exit=0", *([f"--mpi={resources.mpi}"] if resources.mpi else [])]
    entry = [str(Path(sys.argv[0]).resolve())] if request.physics else ["-m", "parinv"]
    program = [sys.executable, *entry, command, str(request.job_file.resolve())]
    call = [shlex.join(launcher + program), f'--out "$out" --out-of-time {_OUT_OF_TIME}', *map(shlex.join, options)]
    log = f"{str(out).replace('%', '%%')}/slurm-{'%A-%a' if array else '%j'}.log"
    directives = [f"--job-name={re.sub(r'[^A-Za-z0-9_.-]', '_', request.job_file.stem)}"]
    if roster:
        tasks = min(len(roster.cases), resources.array_tasks)
        directives.append(f"--array=1-{tasks}")
        work = _task_of_an_array(call, tasks, math.ceil(len(roster.cases) / tasks), resources.requeues)
    else:
        work = [" \\\n    ".join(call), "status=$?", "", *_requeuing("$SLURM_JOB_ID", resources.requeues)]
    directives += [*_directives(resources), f'--output="{log}"', "--open-mode=append"]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "",
        f"cd {shlex.quote(str(Path.cwd()))} || exit 1",
        f"out={shlex.quote(str(out))}",
        *work,
        'exit "$status"',
    ]
    return Batch("\n".join(lines) + "\n", out, roster)


def submit(batch: Batch, job_file: Path) -> str:
    """Save the script in its output folder and hand it to sbatch. Returns what to tell the user."""
    out = batch.out
    with Folder(out, job_file):
        if batch.roster:
            batch.roster.write()
        path = out / free_name(SCRIPT, [entry.name for entry in out.iterdir()])
        with replacing(path) as temporary:
            temporary.write_text(batch.script, encoding="utf-8")
    try:
        # os.environ is from before MPI started here, and so lacks the variables that would mislead the job's ranks.
        done = subprocess.run(["sbatch", str(path)], env=os.environ, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise ParinvError(f"there is no sbatch on this machine; the script is in {path}") from None
    if done.returncode:
        advice = "; lower resources.array_tasks" * bool(batch.roster and _TOO_MANY_TASKS.search(done.stderr))
        raise InputError(f"{path}: Slurm refused it: {done.stderr.strip()}{advice}")
    return f"{done.stdout.strip()}\nThe script, the log and the results are in {out}"


def _task_of_an_array(call: list[str], tasks: int, bundle_size: int, requeues: int) -> list[str]:
    """The shell counts the tasks that have ended, since it outlives a process that a case has killed."""
    return [
        "sweep() {",
        "    " + " \\\n        ".join([*call, '"$@"']),
        "}",
        "",
        "# If a case kills its process, the rest of the bundle still get their turn.",
        f"for _ in {{0..{bundle_size}}}; do",
        f'    sweep --bundle "$SLURM_ARRAY_TASK_ID/{tasks}"',
        "    status=$?",
        f'    rm "$out/{UNTRIED}$SLURM_ARRAY_TASK_ID" 2>/dev/null || break',
        "done",
        "",
        # One task's job number is also that of the whole array.
        *_requeuing("${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID", requeues),
        "",
        "# The last task to end writes the table and the report.",
        'ended="$out/.ended-$SLURM_ARRAY_JOB_ID"',
        'mkdir -p "$ended" && touch "$ended/$SLURM_ARRAY_TASK_ID"',
        'if [ "$(ls "$ended" | wc -l)" -ge "$SLURM_ARRAY_TASK_COUNT" ]; then',
        '    rm -rf "$ended"',
        "    sweep --gather",
        "fi",
    ]


def _requeuing(itself: str, requeues: int) -> list[str]:
    return [
        "# Shortly before the time limit Slurm sends SIGUSR1, on which parinv saves and exits.",
        f'if [ "$status" -eq {_OUT_OF_TIME} ]; then',
        f'    [ "${{SLURM_RESTART_COUNT:-0}}" -lt {requeues} ] && scontrol requeue "{itself}" && exit 3',
        "    status=3",
        "fi",
    ]


def _directives(resources: ResourcesSection) -> list[str]:
    seconds = round(resources.seconds or _DEFAULT_SECONDS)
    given = {
        "nodes": resources.nodes,
        "ntasks": resources.ranks,
        "mem-per-cpu": resources.memory_per_rank,
        "partition": resources.partition,
        "account": resources.account,
        "qos": resources.qos,
        "time": f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "signal": f"USR1@{resources.warning or max(min(seconds // 10, 300), 1)}",
    }
    return [*(f"--{name}={value}" for name, value in given.items() if value), "--requeue"]
