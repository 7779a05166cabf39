"""The whole pancreas on CT: found in the scan, then segmented finely."""
