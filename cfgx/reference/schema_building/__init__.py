"""The parts that JSON Schemas are built from: one key, a whole key table, and the Plan."""
