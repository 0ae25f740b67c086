"""What devices learned, apart from their bundles: adding it up, and moving it to a new bundle."""
