"""Running a graph on a device: the host plan, memory, launches and libraries."""
