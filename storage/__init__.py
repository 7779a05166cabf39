"""What must survive: the spool of files and the log."""
