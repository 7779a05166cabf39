"""The radiologists' pages and API."""
