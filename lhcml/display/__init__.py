"""Plots, widgets and progress: the only code that imports matplotlib or ipywidgets."""
