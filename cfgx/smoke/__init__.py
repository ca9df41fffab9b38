"""Short runs on the real frameworks."""
