"""Facts about providers and models, as data files."""
