"""The C files that an export takes along."""
