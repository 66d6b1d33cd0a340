"""Models, free of Flower and cryptography."""
