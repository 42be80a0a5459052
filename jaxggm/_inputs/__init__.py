"""From what users hold (arrays, tables, labels) to checked numbers and matrices."""
