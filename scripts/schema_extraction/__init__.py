"""Readers that turn the frameworks' source into the rows of `cfgx/schemas/data`."""
