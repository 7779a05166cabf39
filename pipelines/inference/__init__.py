"""Networks, and running them on volumes."""
