"""Pages and JSON Schemas, generated from the key tables, the rules and the translator."""
