"""Comparing a study's lesions with those of the patient's earlier studies."""
