"""Heat under a random source, with an unknown conductivity eᵐ. It takes parinv's commands: invert, check, sweep..."""

from firedrake import FunctionSpace, dx, exp, grad, inner

from parinv.cli import main
from parinv.pde import Equation


def physics(domain):
    def residual(u, m, xi, v):
        """u is the state, m the unknown field, xi the random one, and v the test function."""
        return (exp(m) * inner(grad(u), grad(v)) - xi * v) * dx + domain.along("right", u * v)

    return Equation(FunctionSpace(domain.mesh, "CG", 2), residual, fixed={"left": 0.0})


if __name__ == "__main__":
    main(physics)
