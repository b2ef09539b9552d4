"""The semantics of Python's operators, objects, builtins and standard library."""
