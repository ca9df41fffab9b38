"""What runs in the frameworks' interpreter: relative imports only, and nothing else of cfgx."""
