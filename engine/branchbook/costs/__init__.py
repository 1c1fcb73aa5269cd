"""Cost reports and projections."""
