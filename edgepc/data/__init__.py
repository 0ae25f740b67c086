"""Reading users' files: `tables/` of rows, and `logs/` of timestamped signals."""
