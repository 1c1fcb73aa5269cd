"""The HTTP back end, with its authentication, connection pools and network settings."""
