"""One module for each suite.

A suite defines `cases(inputs)`, which yields pairs of a name and a function of no arguments. That
function does the work and returns a `Row`, so a case that fails loses only its own row.
"""
