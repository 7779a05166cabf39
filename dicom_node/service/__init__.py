"""The running node: from spooled images to delivered results."""
