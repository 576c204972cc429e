"""The benchmark and GPU check."""
