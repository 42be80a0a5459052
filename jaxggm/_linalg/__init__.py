"""Products, factorisations, extrapolation and proximal operators."""
