"""Solid lesions, ducts and vessel contact on enhanced CT."""
