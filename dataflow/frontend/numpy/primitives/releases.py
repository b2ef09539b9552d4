"""Flags for behaviour that differs between NumPy releases. The installed release decides."""

import numpy as np

_RELEASE = tuple(map(int, np.__version__.split(".")[:2]))

ROUND_COPIES_INTEGERS = _RELEASE >= (2, 4)
CROSS_TAKES_PAIRS = _RELEASE < (2, 5)
EIGENVALUES_ARE_COMPLEX = _RELEASE >= (2, 5)
