"""The estimators and their paths."""
