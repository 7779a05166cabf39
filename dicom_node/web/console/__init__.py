"""The administrators' pages and API."""
