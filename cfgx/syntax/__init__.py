"""Text to values with positions. Knows no framework and executes nothing."""
