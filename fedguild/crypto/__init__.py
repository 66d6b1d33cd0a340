"""Ciphers and protocols, free of Flower and TensorFlow."""
