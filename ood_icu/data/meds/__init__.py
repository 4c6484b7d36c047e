"""Datasets in the Medical Event Data Standard (MEDS)."""
