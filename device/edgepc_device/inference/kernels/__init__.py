"""The numba kernels. They check no bounds: `Engine` hands them validated models only."""
