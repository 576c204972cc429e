"""Whole models as one C function: see docs/models.md."""
