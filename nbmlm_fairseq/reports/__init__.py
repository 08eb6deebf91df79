"""Plots, and HTML pages made from templates."""
