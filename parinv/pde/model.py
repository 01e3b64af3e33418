"""A PDE as a term's model."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from mpi4py import MPI

from parinv.base import stack
from parinv.base.chain import Mask
from parinv.base.errors import require_type
from parinv.base.memory import bytes_per_rank
from parinv.base.parallel import on_root
from parinv.base.randomness import Stream
from parinv.data.loggers import Loggers
from parinv.data.signals import Signal
from parinv.data.wells import Wells
from parinv.inference.guesses import Guesses
from parinv.inference.run import Run
from parinv.inference.unknowns import Values
from parinv.pde.geometry import Geometry
from parinv.pde.given_wells import well_count
from parinv.pde.gmsh import read_gmsh
from parinv.pde.plan import Size
from parinv.pde.settings import BoxMesh, FieldForcing, OutlineMesh, Solver
from parinv.pde.work import USUAL_SHIFTS, Work
from parinv.problem.definition import Problem, Term
from parinv.problem.roles import Simulator
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.domain import Domain
    from parinv.pde.equation import Equation
    from parinv.pde.predictions import Outlook
    from parinv.pde.simulator import FieldSimulator
    from parinv.pde.transient.drives import Drive
    from parinv.pde.transient.sequel import Sequel
    from parinv.pde.transient.simulator import RecordSimulator

SCENARIOS, USUAL_LOGGERS = 64, 25


@runtime_checkable
class Flow(Protocol):
    """Physics whose field is ln k and whose readings are heads. More can then be checked, and derived."""

    @property
    def order(self) -> int:
        """Of its elements."""

    @property
    def layer_count(self) -> int: ...

    @property
    def typical_head(self) -> float | None: ...

    @property
    def own_crs(self) -> str | None: ...

    @property
    def is_transient(self) -> bool: ...

    @property
    def labels(self) -> tuple[str | None, str | None]:
        """Its units of length and of time, where known."""

    def geometry(self, mesh: Any, crs: str | None) -> Geometry | None:
        """If it has a say in the mesh."""

    def placed(self, domain: "Domain", pde: "Pde", term: Term, wells: Wells, guesses: Guesses) -> "Site": ...

    def placed_in_time(self, simulator: "RecordSimulator", guesses: Guesses) -> "SiteInTime":
        """The simulator has its domain and its loggers, and nothing more yet."""


class Site(Protocol):
    """A flow on its mesh. Every rank calls each method."""

    equation: "Equation"
    forcing: FieldForcing
    fields: list[str]
    """Those that are a ln k."""

    def arranged(self, wells: Wells, noise: float, is_fitted: bool) -> Wells:
        """With a sensor for each thing that is read. `noise` is typical of a head."""

    def prepare(self, simulator: "FieldSimulator") -> None:
        """Check what is left, now that all else is ready."""

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None: ...

    def predict(self, result: Result, values: Values) -> None: ...

    def forecast(self, result: Result, values: Values, posterior: Posterior | None, outlook: "Outlook") -> None: ...


class SiteInTime(Protocol):
    """Likewise, with storage."""

    equation: "Equation"
    forcing: FieldForcing
    fields: list[str]
    drives: list["Drive"]

    def accepted(self, loggers: Loggers) -> Mask:
        """Which readings the model can be expected to follow."""

    def losses(self, loggers: Loggers) -> list[Signal]:
        """The pumping rates, if those readings are all of wells that are being pumped."""

    def check(self, loggers: Loggers) -> None:
        """Refuse readings that the stresses cannot have made."""

    def prepare(self) -> None: ...

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None: ...

    def predict(self, result: Result, values: Values) -> None: ...

    def forecast(self, result: Result, values: Values, posterior: Posterior | None, sequel: "Sequel") -> None: ...


@dataclass(frozen=True)
class Pde:
    """A PDE with an unknown field m and a random field ξ, whose solution is read at wells.

        Pde(Darcy(head={"left": 1, "right": 0}), "basin.msh", FieldForcing(mean=1e-3, std=5e-4, length=200))

    Its term's data are a table of wells: a data frame or a file with the columns x, y[, z] and one for each survey.
    With a storage they are records in time, with a row for each reading.
    """

    physics: Flow | Callable[[Any], Any]
    """`Darcy(...)`, or your own function from the domain to a `parinv.pde.Equation`."""
    mesh: BoxMesh | OutlineMesh | str | PathLike[str] = field(default_factory=lambda: BoxMesh(cells=[64, 64]))
    """A box, an outline, or a Gmsh file. An aquifer from MODFLOW brings its own."""
    forcing: FieldForcing = field(default_factory=FieldForcing)
    solver: Solver = field(default_factory=Solver)
    _: KW_ONLY
    unknown: str = "m"
    """The name of the problem's `Field` that is m. If it names a `Scalar`, m is uniform."""
    fresh_scenarios: int | None = None
    """For predictions; by default 2,000, or 128 where each needs a Newton solve."""

    def __post_init__(self) -> None:
        require_type("Pde: the forcing", self.forcing, FieldForcing)
        require_type("Pde: the solver", self.solver, Solver)

    @property
    def flow(self) -> Flow | None:
        return self.physics if isinstance(self.physics, Flow) else None

    @property
    def degree(self) -> int:
        """As far as it is known before there is a mesh."""
        return self.flow.order if self.flow else 2

    @cached_property
    def crs(self) -> str | None:
        """The coordinate system that it works in, if any is known."""
        stated = self.flow.own_crs if self.flow else None
        if stated or not (isinstance(self.mesh, OutlineMesh) and self.mesh.outline):
            return stated
        from parinv.data.shapes import read_features

        return read_features(self.mesh.outline, "model.mesh.outline").crs

    @cached_property
    def made_mesh(self) -> Geometry | None:
        """If it is neither a box nor a Gmsh file."""
        if self.flow:
            return self.flow.geometry(self.mesh, self.crs)
        if not isinstance(self.mesh, OutlineMesh):
            return None
        from parinv.pde.meshing import triangulated

        return triangulated(self.mesh, self.crs)

    def whole_mesh(self) -> BoxMesh | Geometry:
        return self.made_mesh or (self.mesh if isinstance(self.mesh, BoxMesh) else read_gmsh(Path(self.mesh)))  # type: ignore[arg-type]

    def work(self, term: Term) -> Work:
        """As far as it is known before the mesh is divided. A user's own equation is taken to be nonlinear."""
        mesh, flow, method, scenarios = self.whole_mesh(), self.flow, self.solver.method, term.scenarios or SCENARIOS
        size = Size.of(mesh, self.degree)
        size = replace(size, unknowns=size.unknowns * (flow.layer_count if flow else 1))
        if flow and flow.is_transient:
            loggers = getattr(term.data, "sensors", None) or USUAL_LOGGERS
            return Work(size, method, USUAL_SHIFTS, loggers, 1, is_in_time=True)
        if not flow or self.solver.path == "newton":
            return Work(size, method, scenarios, 1, 1)
        wells = well_count(term.data, self, size.dimension, getattr(mesh, "is_section", False))
        return Work.of_solves(size, method, scenarios if self.solver.path == "scenarios" else min(scenarios, wells))

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        if world.size == 1:
            return 1
        return on_root(world, lambda: self.work(term)).groups(world.size, bytes_per_rank(world, memory))

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> Simulator:
        with stack.explained():  # Firedrake takes seconds to load, and is needed only from here on
            from parinv.pde.equation import checked
            from parinv.pde.placement import domain_of
            from parinv.pde.simulator import FieldSimulator

        domain = domain_of(self, run)
        own = None if self.flow else checked(self.physics(domain), domain)  # type: ignore[operator]
        if (own and own.storage) or (self.flow and self.flow.is_transient):
            from parinv.pde.transient.simulator import RecordSimulator

            return RecordSimulator(self, term, problem, run, stream, domain, own)
        return FieldSimulator(self, term, problem, run, stream, domain, own)
