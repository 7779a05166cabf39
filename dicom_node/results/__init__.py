"""The types of `result.json`, which an analysis writes and everything after it reads."""
