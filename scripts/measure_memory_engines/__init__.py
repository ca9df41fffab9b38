"""The half of measure_memory.py that runs in the frameworks' environment."""
