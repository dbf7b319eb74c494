"""The sets of models that a run works on: zoos, and users' checkpoints. They know nothing of the engine."""
