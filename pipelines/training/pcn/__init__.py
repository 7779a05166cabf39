"""Fitting and scoring the four cyst classifiers on a table."""
