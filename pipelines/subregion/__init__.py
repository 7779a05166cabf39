"""Head, body and tail of an outlined pancreas."""
