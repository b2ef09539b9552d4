"""Graphs, tables and code for people to look at: in a notebook, a browser or a terminal."""
