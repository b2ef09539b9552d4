"""A model that stands in for an H100. docs/gpu-model.md has the method and its limits."""
