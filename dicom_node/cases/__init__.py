"""Cases in the database: recording readings, signing, and what a reader may see."""
