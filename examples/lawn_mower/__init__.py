"""A simulated lawn mower that learns its garden. `docs/lawn-mower.md` describes it."""
