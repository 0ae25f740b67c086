"""The public data sets of the benchmarks: where they come from, and how they are cut."""
