"""Codes, guidelines, and the facts about a lesion that are stored with a result."""
