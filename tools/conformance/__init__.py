"""Runs PyTorch's OpInfo samples through fusec and compares with eager. See docs/conformance.md."""
