"""A PDE as a term's model."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from mpi4py import MPI

from parinv.base import stack
from parinv.base.errors import require_type
from parinv.base.randomness import Stream
from parinv.inference.guesses import Guesses
from parinv.inference.run import Run
from parinv.pde.plan import Size, default_groups
from parinv.pde.settings import BoxMesh, FieldForcing, Solver
from parinv.problem.definition import Problem, Term

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

SCENARIOS = 64


@runtime_checkable
class Flow(Protocol):
    """Physics whose field is ln k and whose readings are heads. More can then be checked, and derived."""

    degree: int

    @property
    def typical_head(self) -> float | None: ...

    def resolved(self, guesses: Guesses) -> Callable[[Any], Any]:
        """With names in the places of its guesses."""


@dataclass(frozen=True)
class Pde:
    """A steady PDE with an unknown field m and a random field ξ, whose solution is read at wells.

        Pde(Darcy(head={"left": 1, "right": 0}), "basin.msh", FieldForcing(mean=1e-3, std=5e-4, length=200))

    Its term's data are a table of wells: a data frame or a file with the columns x, y[, z] and one for each survey.
    """

    physics: Callable[[Any], Any]
    """`Darcy(...)`, or your own function from the domain to a `parinv.pde.Equation`."""
    mesh: BoxMesh | str | PathLike[str] = field(default_factory=lambda: BoxMesh(cells=[64, 64]))
    """A box, or a Gmsh file."""
    forcing: FieldForcing = field(default_factory=FieldForcing)
    solver: Solver = field(default_factory=Solver)
    _: KW_ONLY
    unknown: str = "m"
    """The name of the problem's `Field` that is m. If it names a `Scalar`, m is uniform."""
    fresh_scenarios: int | None = None
    """For predictions; by default 2,000 for a linear equation, and 128 for another."""

    def __post_init__(self) -> None:
        require_type("Pde: the forcing", self.forcing, FieldForcing)
        require_type("Pde: the solver", self.solver, Solver)

    @property
    def flow(self) -> Flow | None:
        return self.physics if isinstance(self.physics, Flow) else None

    @property
    def degree(self) -> int:
        """As far as it is known before there is a mesh."""
        return self.flow.degree if self.flow else 2

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        scenarios, method = term.scenarios or SCENARIOS, self.solver.method
        return default_groups(lambda: Size.of(self.mesh, self.degree), scenarios, method, world, memory)

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> "FieldSimulator":
        with stack.explained():  # Firedrake takes seconds to load, and is needed only from here on
            from parinv.pde.simulator import FieldSimulator
        return FieldSimulator(self, term, problem, run, stream)
