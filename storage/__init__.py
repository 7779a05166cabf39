"""What must survive: the spool of files and the log."""

VERIFIED = "verified"  # in place of a pipeline's name, for what the readers signed
