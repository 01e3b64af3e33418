"""Results and checkpoints, and the folders that hold them."""
