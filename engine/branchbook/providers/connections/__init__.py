"""The user's connections and their models: settings and the catalogue, joined with what servers say."""
