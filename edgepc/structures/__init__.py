"""The shapes of circuit that can be trained. Each has one entry: data and settings in, a `Fit` out."""
