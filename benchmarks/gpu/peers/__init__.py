"""One module for each implementation, named after its package, with `variant(kernel, device)`.

A variant's `call` only queues the work. The module's `wait(result)` returns once it is done.
"""

PRODUCT = "dataflow"
PEERS = (PRODUCT, "cupy", "jax", "torch")
