"""Training and scoring the gland model."""
