"""The default model for sensor tables: for each class, a mixture whose components come from k-means."""
