"""Model folders: weights, their preprocessing and their card."""
