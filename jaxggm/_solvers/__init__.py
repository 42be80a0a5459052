"""Solvers, the certificate and the derivative rule. Nothing here knows an estimator."""
