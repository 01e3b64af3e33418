"""Fields recovered through a PDE. This is the only package that imports Firedrake.

A *block* here is an array with one row for each function, holding the values at the nodes that this rank owns.
"""

import warnings

# parinv starts PETSc before Firedrake is imported, and wants it to ignore the command line.
warnings.filterwarnings("ignore", "Calling petsctools.init but PETSc has already been initialised")
