"""From a [sweep] to its cases. Each is found by its number, at a cost that does not grow with the sweep."""

import json
import math
from copy import deepcopy
from dataclasses import replace
from datetime import date, time
from functools import cached_property
from typing import Any

from parinv.base.errors import InputError
from parinv.job.cases import Case
from parinv.job.execute import Request
from parinv.job.fingerprint import fingerprint, leaves
from parinv.job.kinds import Kind
from parinv.job.load import apply_setting, as_setting, job_of, load_sweep, read_document
from parinv.job.schema import Job
from parinv.storage.fingerprint import code_digest, digest
from parinv.storage.folder import default_folder

MAX_CASES = 100_000


class Plan:
    """It reads the job's files once, and checks no case until asked."""

    def __init__(self, request: Request) -> None:
        self.job_file, self.job = request.job_file, load_sweep(request.job_file, request.settings)
        self.out = request.out or default_folder(request.job_file, "sweep", reuse=True)
        section = self.job.sweep
        self._axes = dict(leaves(section.product))
        for key, values in self._axes.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"{self.job_file}: sweep.product.{key} must be a list of values")
        if seeds := section.seeds:
            self._axes["seed"] = range(1, seeds + 1) if isinstance(seeds, int) else seeds
        self._listed = section.cases or [{}]
        count = math.prod(map(len, [self._listed, *self._axes.values()]))
        if count > MAX_CASES:
            raise InputError(f"{self.job_file}: the sweep has more than the limit of {MAX_CASES:,} cases")
        self.numbers = range(1, count + 1)
        self._varied_file = section.job or self.job_file
        # Or else each case would validate and store the list of all cases.
        self._varied = {key: value for key, value in read_document(self._varied_file).items() if key != "sweep"}
        self._settings = [setting for setting in request.settings if not setting.startswith(("sweep.", "sweep="))]

    @cached_property
    def stamp(self) -> str:
        """Of all that the cases depend on, but for the contents of their files."""
        return digest([self.job.model_dump(mode="json"), self._varied, self._settings, code_digest()])

    def part(self, index: int, parts: int) -> range:
        """Neighbours stay together, as they tend to share their data. `index` is from 0."""
        return self.numbers[len(self.numbers) * index // parts : len(self.numbers) * (index + 1) // parts]

    def checked(self, numbers: range, request: Request) -> list[Case]:
        """A case's folder is named after everything that its answer depends on, so no stale one is taken as done."""
        return [self._checked(number, request) for number in numbers]

    def request_for(self, case: Case, request: Request, default: str) -> Request:
        """`default` is a setting that the case's own may replace."""
        loaded = self._job_with(self._values(case.number), default)
        own = replace(request, command="invert", job_file=self._varied_file, settings=(), loaded=loaded)
        return replace(own, out=case.folder, resume=True, earlier_out=self.out / case.earlier if case.earlier else None)

    def _values(self, number: int) -> dict[str, Any]:
        """The last axis runs fastest."""
        rest, chosen = number - 1, {}
        for key, values in reversed(self._axes.items()):
            rest, position = divmod(rest, len(values))
            chosen[key] = values[position]
        return dict(leaves(self._listed[rest])) | dict(reversed(chosen.items()))

    def _job_with(self, values: dict[str, Any], *defaults: str) -> tuple[Kind, Job]:
        own = (as_setting(key, value) for key, value in values.items() if key != "label")
        document, settings = deepcopy(self._varied), [*defaults, *self._settings, *own]
        for setting in settings:
            apply_setting(document, setting)
        return job_of(document, self._varied_file, settings)

    def _checked(self, number: int, request: Request) -> Case:
        values = self._values(number)
        case = Case(self.out, number, _shown(values))
        try:
            _, job = self._job_with(values)
            own_print = fingerprint(job, request.physics)
        except InputError as error:
            return replace(case, invalid=str(error))
        # A fingerprint leaves out how a job is solved, which may be just what the cases compare.
        digests = own_print.digests
        solving = {key: as_setting(key, value) for key, value in values.items() if key not in {*digests, "label"}}
        name = digest([sorted((digests | solving).items()), own_print.code])[:12]
        return replace(case, name=f"cases/{name}", max_iterations=job.optimiser.max_iterations)


def _shown(values: dict[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for key, value in values.items():
        # In sweep.csv, the column parameters.NAME is for the estimate.
        shown |= dict(leaves({key: value})) if key.startswith("parameters") else {key: value}
    return {key: _cell(value) for key, value in shown.items()}


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return str(value) if isinstance(value, date | time) else value
