"""How code runs: tracing, pytrees, devices and batches. Nothing here knows about graphs."""
