"""Datasets, simulation, training and evaluation. Inference never imports this package."""
