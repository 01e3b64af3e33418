"""What a PDE has on its ranks, be it steady or in time: a mesh, unknown fields, a random forcing and a truth."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from mpi4py.util import pkl5

from parinv.base import stack
from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.memory import bytes_per_rank
from parinv.base.notes import Note
from parinv.base.parallel import on_root, together
from parinv.base.randomness import Stream
from parinv.inference.guesses import Guesses, GuessName, stated
from parinv.inference.run import Run
from parinv.inference.unknowns import Scalar, Values
from parinv.pde import geometry
from parinv.pde.algebra import Method
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation
from parinv.pde.fields import UnknownField
from parinv.pde.forcing import RandomField, require_resolved
from parinv.pde.forms import Forms
from parinv.pde.kernel_cache import share_kernels
from parinv.pde.model import Pde
from parinv.pde.plan import Size
from parinv.pde.settings import BoxMesh, Field, FieldForcing
from parinv.pde.work import Work
from parinv.problem.definition import Problem, Term


def domain_of(pde: Pde, run: Run) -> Domain:
    """Terms that state one mesh share it."""

    def checked() -> BoxMesh | geometry.Geometry:
        mesh = pde.whole_mesh()
        Size.of(mesh, pde.degree).require_room(layout.within.size, pde.solver.method == "direct", available)
        return mesh

    def whole() -> geometry.Geometry:
        mesh = pkl5.Intracomm(layout.across).bcast(read)
        return geometry.box(mesh.cells, mesh.lower, mesh.upper) if isinstance(mesh, BoxMesh) else mesh

    if doubt := stack.doubt():
        run.progress.say(doubt)
    layout, available = run.layout, bytes_per_rank(run.layout.world, run.memory)
    share_kernels(layout.world)
    made = on_root(layout.world, lambda: pde.made_mesh and hashlib.sha256(pde.made_mesh.vertices.tobytes()).digest())
    if (key := ("mesh", made or repr(pde.mesh))) not in run.shared:
        with together(layout.world):  # one rank reads it, or makes it: unlike processors might make unlike meshes
            read = checked() if layout.world.rank == 0 else None
        run.shared[key] = Domain(whole, layout.within)
    return run.shared[key]


class MeshSimulator(ABC):
    forms: Forms
    fields: dict[str, UnknownField]
    ln_k: list[str]
    """The fields that are."""
    method: Method
    factors: Sequence[str] = ()
    """The scalars that multiply its series in time."""
    parameters: list[str]
    """The names of its forms' parameters, and then of the forcing's statistics."""

    def __init__(self, pde: Pde, term: Term, problem: Problem, run: Run, stream: Stream, domain: Domain) -> None:
        term.refuse("on a PDE", "features", "window", "cut")
        self.pde, self.term, self.problem, self.run, self.stream, self.domain = pde, term, problem, run, stream, domain
        self.notes: list[Note] = []
        """Choices made for the user."""
        self.is_only_checked = False
        """With neither readings nor a truth, any field and any noise will serve to test the gradient."""
        self._available, self._scalars = bytes_per_rank(run.layout.world, run.memory), problem.scalars

    @property
    def scalars(self) -> Mapping[str, Scalar]:
        """The problem's, and its own guesses."""
        return self._scalars

    @property
    def uniform(self) -> Collection[str]:
        """The names that enter its forms as one number."""
        return self._scalars

    @property
    def field_names(self) -> list[str]:
        return [name for name, each in self.problem.unknowns.items() if isinstance(each, Field)]

    @cached_property
    def truth(self) -> Values:
        """For an unknown that has none, where its fit starts."""
        told = {name: value for name, value in (self.problem.truth or {}).items() if name in self._scalars}
        fields = {name: field.prior.mean if field.truth is None else field.truth for name, field in self.fields.items()}
        return self._starts() | {name: np.array([float(value)]) for name, value in told.items()} | fields

    def start(self, level: float | None = None) -> Values:
        """With a `level`, each ln k is uniform, so that it needs no prior."""
        levelled = [] if level is None else self.ln_k
        return self._starts() | {
            name: np.full(len(self.domain.points), level) if name in levelled else field.prior.mean
            for name, field in self.fields.items()
        }

    def groups_on(self, ranks: int, available: float) -> int:
        return self._work.groups(ranks, available)

    def seconds_on(self, groups: int, mesh_ranks: int) -> float:
        return self._work.seconds(groups, mesh_ranks)

    def bytes_on(self, groups: int, mesh_ranks: int) -> float:
        return self._size_on(groups, mesh_ranks).bytes_per_rank(mesh_ranks, self.method == "direct")

    @cached_property
    def _work(self) -> Work:
        return on_root(self.run.layout.world, lambda: self.pde.work(self.term))

    @abstractmethod
    def _size_on(self, groups: int, mesh_ranks: int) -> Size:
        """Of a fit."""

    def _starts(self) -> dict[str, Array]:
        return {name: np.array([scalar.first]) for name, scalar in self._scalars.items()}

    def _forcings(self, given: FieldForcing, equation: Equation, guesses: Guesses) -> tuple[RandomField, RandomField]:
        """As it is stated, for made readings; and with names in the places of its guesses, for the fit."""
        plain = given.model_copy(update={key: stated(getattr(given, key)) for key in ("mean", "std", "length")})
        self._require_scalars(plain.std, plain.length)
        names = {"mean": guesses.resolved("forcing.mean", given.mean, is_statistic=not equation.has_random_boundary)}
        length = given.length or self.domain.size.max().item() / 5
        if plain.std:
            names["std"] = guesses.resolved("forcing.std", given.std)
            names["length"] = guesses.resolved("forcing.length", length)
        self._scalars = {**self._scalars, **guesses.scalars}
        starts: dict[str, Any] = {name: scalar.first for name, scalar in self._scalars.items()}
        as_stated = RandomField(self.domain, plain, starts)
        if plain.std:
            require_resolved(self.domain, as_stated.lengths, given.kernel, given.smoothness)
        if not any(isinstance(each, GuessName) for each in names.values()):
            return as_stated, as_stated
        if isinstance(names.get("length"), GuessName):
            starts[names["length"]] = stated(length)
        return as_stated, RandomField(self.domain, plain.model_copy(update=names), starts)

    def _require_scalars(self, *values: object) -> None:
        for value in values:
            if isinstance(value, str) and value not in self._scalars:
                raise InputError(f"unknown name '{value}': it is no coordinate, and no Scalar of the problem")

    def _field(self, name: str, guesses: Guesses) -> UnknownField:
        """Terms that share a field share its prior."""
        given, is_m = self.problem.unknowns.get(name), name == self.pde.unknown
        if not isinstance(given, Field):
            hint = "; Pde(unknown=...) gives it another name" if is_m else ""
            raise InputError(f"the equation needs '{name}' among the problem's unknowns, as a Field or a Scalar{hint}")
        self._require_scalars(given.std, given.range)
        if ("field", name) not in self.run.shared:
            stream = self.stream.child("true field" if is_m else f"true {name}")
            truth, is_ln_k = (self.problem.truth or {}).get(name), name in self.ln_k
            mean = self.forms.equation.means.get(name, partial(self._usual_mean, is_ln_k))
            own = Guesses(guesses.by_default, "prior." if name == "m" else f"{name}.")
            field = UnknownField(
                self.domain, given, truth, self._scalars, own, stream, self.method, is_ln_k, mean, self.pde.crs
            )
            self.run.shared["field", name], self.run.shared["guesses", name] = field, own.scalars
        guesses.scalars |= self.run.shared["guesses", name]
        if self.run.shared["field", name].domain is not self.domain:
            raise InputError(
                f"the terms that share the field '{name}' must have the same mesh, and on an outline the same wells"
            )
        return self.run.shared["field", name]

    def _usual_mean(self, is_ln_k: bool) -> float:
        """A truth that is drawn from the prior needs this first, and any mean will do for it."""
        return self._level if is_ln_k else 0.0

    @cached_property
    def _level(self) -> float:
        self.notes.append(Note("field.mean_left_out", {"level": (level := self._level_of_readings())}))
        return level or 0.0

    @abstractmethod
    def _level_of_readings(self) -> float | None:
        """The uniform ln k that fits them best, if there are any that tell it."""
