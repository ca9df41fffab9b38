"""What runs in the frameworks' interpreter. These modules import each other relatively, and nothing of cfgx."""
