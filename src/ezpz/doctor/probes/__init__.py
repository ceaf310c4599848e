"""Programs that the checks start, to import torch or to use the network."""
