"""Block coordinate sweeps, for entrywise penalties."""
