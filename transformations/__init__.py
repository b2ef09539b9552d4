"""The transformations, and the pipelines that are made of them."""

# Importing a module registers its transformations. The pipelines import all the others.
from dataflow.transformations.differentiation import differentiate
from dataflow.transformations.distribution import distribute
from dataflow.transformations.memory import layouts
from dataflow.transformations.pipelines import optimize

__all__ = ["differentiate", "distribute", "layouts", "optimize"]
