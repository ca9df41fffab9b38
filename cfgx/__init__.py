"""Move training jobs between frameworks without changing what they train."""
