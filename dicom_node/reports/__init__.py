"""Findings as DICOM objects: SEG, SR and key images."""
