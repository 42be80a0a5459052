"""Choosing a graph: grids, criteria and resampling."""
