"""Models as bytes: state dicts and tree arrays."""
