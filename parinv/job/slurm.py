"""Writing and submitting a batch script."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from parinv.base.atomic import replacing
from parinv.base.errors import InputError, ParinvError
from parinv.job.cases import plan, sweep_folder
from parinv.job.execute import Request
from parinv.job.load import load_job, read_settings
from parinv.job.schema import ResourcesSection
from parinv.storage.folder import Folder, default_folder, free_name, require_room

SCRIPT = "job.sbatch"
_DEFAULT_SECONDS = 3600
_OUT_OF_TIME = 75
"""EX_TEMPFAIL. Each task of an array has a status of its own, whereas all share the sweep's files."""


def batch_script(request: Request, array: bool = False) -> tuple[str, Path]:
    """The script that runs the job, as a sweep if it has one, and its output folder."""
    options, tasks = [], []
    if "sweep" in read_settings(request.job_file, request.settings):
        command, out = "sweep", sweep_folder(request)
        job, cases = plan(request, out)
        resources = job.resources
        if array:
            resources = resources.model_copy(update={"ranks": job.sweep.ranks_per_case, "nodes": None})
            tasks = [f"--array=1-{len(cases)}"]
    elif array:
        raise InputError(f"--array: {request.job_file} has no [sweep]")
    else:
        command, resources = "invert", load_job(request.job_file, request.settings)[1].resources
        out = request.out or default_folder(request.job_file, command, request.resume)
        require_room(out, overwrite=None, resume=request.resume)
        options = [["--resume"]]
    groups = request.groups or resources.groups
    if groups and command == "invert" and resources.ranks % groups:
        raise InputError(f"{request.job_file}: resources.ranks = {resources.ranks} cannot form {groups} groups")
    out = out.resolve()
    if re.search(r'["\\\x00-\x1f]', str(out)):
        raise InputError(f"--out {out}: Slurm cannot write a log to a path with quotes, backslashes or line breaks")
    options += [["--set", setting] for setting in request.settings] + [["--groups", str(groups)]] * bool(groups)
    launcher = ["srun", "--kill-on-bad-exit=0", *([f"--mpi={resources.mpi}"] if resources.mpi else [])]
    entry = [str(Path(sys.argv[0]).resolve())] if request.physics else ["-m", "parinv"]
    program = [sys.executable, *entry, command, str(request.job_file.resolve())]
    call = [shlex.join(launcher + program), f'--out "$out" --out-of-time {_OUT_OF_TIME}', *map(shlex.join, options)]
    call += ['--case "$SLURM_ARRAY_TASK_ID"'] * array
    log = f"{str(out).replace('%', '%%')}/slurm-{'%A-%a' if array else '%j'}.log"
    directives = [f"--job-name={re.sub(r'[^A-Za-z0-9_.-]', '_', request.job_file.stem)}", *tasks]
    directives += [*_directives(resources), f'--output="{log}"', "--open-mode=append"]
    # One task's job number is also that of the whole array.
    itself = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if array else "$SLURM_JOB_ID"
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "",
        f"cd {shlex.quote(str(Path.cwd()))} || exit 1",
        f"out={shlex.quote(str(out))}",
        " \\\n    ".join(call),
        "status=$?",
        "",
        "# Shortly before the time limit Slurm sends SIGUSR1, on which parinv saves and exits.",
        f'if [ "$status" -eq {_OUT_OF_TIME} ]; then',
        f'    [ "${{SLURM_RESTART_COUNT:-0}}" -ge {resources.requeues} ] || scontrol requeue "{itself}"',
        "    exit 3",
        "fi",
        'exit "$status"',
    ]
    return "\n".join(lines) + "\n", out


def submit(script: str, job_file: Path, out: Path) -> str:
    """Save the script in its output folder and hand it to sbatch. Returns what to tell the user."""
    with Folder(out, job_file):
        path = out / free_name(SCRIPT, [entry.name for entry in out.iterdir()])
        with replacing(path) as temporary:
            temporary.write_text(script, encoding="utf-8")
    try:
        # os.environ is from before MPI started here, and so lacks the variables that would mislead the job's ranks.
        done = subprocess.run(["sbatch", str(path)], env=os.environ, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise ParinvError(f"there is no sbatch on this machine; the script is in {path}") from None
    if done.returncode:
        raise InputError(f"{path}: Slurm refused it: {done.stderr.strip()}")
    return f"{done.stdout.strip()}\nThe script, the log and the results are in {out}"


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
