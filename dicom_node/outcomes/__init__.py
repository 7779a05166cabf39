"""Pathology and follow-up: reading a site's table, matching its rows to studies, keeping them."""
