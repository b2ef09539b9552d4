"""Loop transformations: parallelisation, fusion, fission, LICM, tiling and interchange."""
