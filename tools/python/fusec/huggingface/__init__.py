"""Exports Hugging Face's causal language models as they are. Only this part needs transformers."""

from .causal_lm import export_causal_lm

__all__ = ["export_causal_lm"]
