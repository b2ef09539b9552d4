"""The transformations, and the pipelines that are made of them."""
