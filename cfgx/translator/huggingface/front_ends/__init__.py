"""Programs over the Trainer with names, defaults and refusals of their own: a module each, found by name."""
