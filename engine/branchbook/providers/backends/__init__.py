"""Back ends, each of which runs one attempt of a call."""
