"""What a model is, as plain data with no numba: its circuit, schema, branches and notes."""
