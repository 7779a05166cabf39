"""Volumes in, findings out. Knows no DICOM, socket or database."""
