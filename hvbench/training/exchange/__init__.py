"""How gradients travel between the ranks."""
