"""A simulated lawn mower that learns its garden. `docs/how-it-works/lawn-mower.md` describes it."""
