"""Advection and diffusion in a random wind: python examples/plume.py invert examples/plume.toml"""

from firedrake import FunctionSpace, as_vector, dot, dx, exp, grad, inner

from parinv.cli import main
from parinv.pde import Equation


def physics(domain):
    def residual(c, m, xi, v):
        wind = as_vector([1 + xi.dx(1), -xi.dx(0)])  # ξ is a stream function, so the gusts conserve mass
        return (0.1 * exp(m) * inner(grad(c), grad(v)) + (dot(wind, grad(c)) - 1) * v) * dx

    return Equation(FunctionSpace(domain.mesh, "CG", 2), residual, fixed={"left": 0.0, "bottom": 0.0, "top": 0.0})


if __name__ == "__main__":
    main(physics)
