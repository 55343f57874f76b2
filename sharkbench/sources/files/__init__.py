"""A model's files: where they are, and the folder in which its library sees them."""
