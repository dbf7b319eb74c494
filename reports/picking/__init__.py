"""Which of some models is best: by a measure without labels, or by their predictions and a few labels."""
