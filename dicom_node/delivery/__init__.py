"""Sending results: who gets them, when they are released, and storage commitment."""
