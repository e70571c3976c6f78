"""From primitives to a schedule of kernel launches. Each pass is a function from graph to graph."""
