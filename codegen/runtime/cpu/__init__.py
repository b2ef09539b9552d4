"""Calling compiled CPU code from Python: the entry point, dispatcher and thread pool."""
