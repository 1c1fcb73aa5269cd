"""The page and the command line: thin layers over the `branchbook` package."""
