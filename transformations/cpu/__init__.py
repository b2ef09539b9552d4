"""CPU schedules: threads, vectorisation, register tiling, unroll-and-jam and time tiling."""
