"""The event loop, background jobs, files and worker processes."""
