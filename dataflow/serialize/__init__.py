"""Saving and loading of graphs. docs/files.md describes the format."""
