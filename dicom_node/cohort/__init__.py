"""Many studies from files: finding them, analysing each once, and their tables."""
