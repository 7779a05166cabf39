"""From a study's files to its results: routing, and running the pipelines."""
