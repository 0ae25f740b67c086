"""The passes that give values to missing features."""
