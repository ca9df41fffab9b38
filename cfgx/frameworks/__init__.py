"""What cfgx knows of the frameworks themselves: their optimizers, and how their releases differ."""
