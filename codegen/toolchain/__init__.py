"""Finding a C compiler and building shared libraries with it."""
