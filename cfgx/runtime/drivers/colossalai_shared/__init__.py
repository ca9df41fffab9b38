"""What the Booster driver and the legacy engine's driver both need. It is no driver itself."""
