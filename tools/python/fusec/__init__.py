"""fusec from Python: see docs/python.md."""
