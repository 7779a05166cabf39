"""The most that the node takes, by network or from files. Each limit lies well above real use."""

MAX_IMAGE_BYTES = 4 * 2**30
MAX_INFLATED_BYTES = 256 * 2**20
MAX_HEADER_BYTES = 256 * 2**20
MAX_LABEL_BYTES = 4096  # in one of the tags that identify an image or describe its pixels
MAX_KEY_OBJECT_BYTES = 32 * 2**20  # a rejection note for the largest study needs half
MAX_ELEMENTS = 2_000_000
MAX_NESTING = 32
MAX_PIXELS_ACROSS = 4096
MAX_FRAMES = 50_000
MAX_STUDY_IMAGES = 50_000
MAX_STUDY_FRAMES = 100_000
MAX_STUDY_REFERENCES = 100
MAX_STUDY_HEADER_BYTES = 2**30
