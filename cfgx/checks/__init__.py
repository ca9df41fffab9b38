"""The rules, one a file, and what runs them."""
