"""The executor: everything that an eager call does around the traceable solvers."""
