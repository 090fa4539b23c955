"""`sw.compile`: traces a function into a graph, fuses the graph's nodes, and replays the result."""
