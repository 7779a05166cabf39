"""Training the networks that segment CT: one set of patches, augmentations and losses."""
