"""Saved graphs. docs/files.md describes the format."""
