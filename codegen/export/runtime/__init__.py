"""The C headers that are copied into an export."""
