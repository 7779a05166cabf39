"""Measurements of speed, memory and agreement. Each module is a script."""
