"""NumPy's arrays and scalars whose class or dtype the IR lacks, as proxies of plain arrays.

Importing the package registers them.
"""

from dataflow.frontend.encodings import numbers, records, times  # noqa: F401
