"""The disk cache, its keys, and the guards that invalidate a compiled version."""
