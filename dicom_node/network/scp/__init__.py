"""The services that the node provides: Verification and Storage."""
