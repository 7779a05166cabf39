"""Head, body and tail of a segmented pancreas."""
