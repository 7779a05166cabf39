"""Putting files into a spool without a receiver."""


def put(spool, staged, image):
    with spool.holding(image.parent.name) as folder:
        folder.put(staged, image)
