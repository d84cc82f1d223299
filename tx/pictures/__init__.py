"""Draws arrays and labels as pictures and pages. It knows no model and no workdir."""
