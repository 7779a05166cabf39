"""What is found once for each CT scan: its lesions and ducts, which the pipelines describe."""
