"""SGD, SGD-X and MultiWOZ metrics."""
