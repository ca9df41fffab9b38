"""What the rules of the Booster and of the legacy engine both need. It holds no rules."""
