"""The Models page: connections, and what is known of each model."""
