"""Running a program on many MPI ranks. docs/mpi.md is the guide."""

from dataflow.mpi.arrays import DistributedArray
from dataflow.mpi.scattering import from_local, scatter
from dataflow.mpi.volumes import traffic

__all__ = ["DistributedArray", "from_local", "scatter", "traffic"]
