"""The transformations, and the pipelines that are made of them."""

# Importing a module registers its transformations. The pipelines import all the others.
from dataflow.transformations import layouts, optimize
from dataflow.transformations.distribution import distribute

__all__ = ["distribute", "layouts", "optimize"]
