"""The hot loops of structure learning. They share a folder because its content keys their cache."""
