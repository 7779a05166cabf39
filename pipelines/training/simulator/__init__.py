"""Simulated lesions in real CT, for want of scans with segmented cysts."""
