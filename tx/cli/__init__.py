"""Flags in, one function called, the result printed."""
