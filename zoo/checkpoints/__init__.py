"""Users' checkpoints: finding their files, and turning those into modules without running code from them."""
