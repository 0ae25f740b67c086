"""This checkout's speed beside an earlier revision's."""
