"""Turning nnU-Net v2 model folders into the node's own. nnU-Net itself is not needed."""
