"""One penalised regression for each variable, for continuous, discrete and mixed tables."""
