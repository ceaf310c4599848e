"""`ezpz doctor`: what is wrong with a set-up, and on which node. Only its children hold torch."""
