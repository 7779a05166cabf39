"""The slices and segments of a case, for the browser. Nothing here imports torch."""
