"""Provider presets, model metadata, prices and config.toml. This package does no network I/O."""
