"""A plume from a source that varies at random in space and time: python examples/spill.py invert examples/spill.toml"""

from firedrake import FunctionSpace, as_vector, dot, dx, exp, grad, inner

from parinv.cli import main
from parinv.pde import Equation


def physics(domain):
    def residual(c, m, xi, v):
        return (0.1 * exp(m) * inner(grad(c), grad(v)) + (dot(as_vector([1, 0.3]), grad(c)) - xi) * v) * dx

    def storage(c, m, v):
        return c * v * dx

    space = FunctionSpace(domain.mesh, "CG", 2)
    return Equation(space, residual, fixed={"left": 0.0, "bottom": 0.0}, storage=storage)


if __name__ == "__main__":
    main(physics)
