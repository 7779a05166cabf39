"""C-STORE and C-ECHO, in and out."""
