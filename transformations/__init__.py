"""The transformations, and the pipelines that are made of them."""

# Importing a module registers its transformations. The pipelines import all the others.
from dataflow.transformations.distribution import distribute
from dataflow.transformations.memory import layouts
from dataflow.transformations.pipelines import optimize

__all__ = ["distribute", "layouts", "optimize"]
