"""Files: one reader for each import format, and the exports."""
