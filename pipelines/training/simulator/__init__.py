"""Made-up lesions in real CT, for want of scans with outlined cysts."""
