# What Firedrake compiles against. A change to any file in this folder makes ./run build a new environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - petsc=3.26.0=real*
  - petsc4py=3.26.0
  - slepc4py=3.26.0
  - openmpi
  - mpi4py
  - numpy
  - scipy
  - cython
  - pip
  - c-compiler
  - cxx-compiler
  - fortran-compiler
  - pkg-config
  - cmake
  - ninja
