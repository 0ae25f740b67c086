"""The compiled steps that every row of a stream takes."""
