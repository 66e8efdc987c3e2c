"""Finding nodes: the forest, level set and committee of the paper, and the network."""
