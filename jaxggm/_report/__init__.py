"""From fitted models to what people read: named graphs and tables of edges."""
