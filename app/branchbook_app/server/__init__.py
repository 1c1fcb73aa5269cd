"""The web server: start-up, authentication and process-wide state."""
