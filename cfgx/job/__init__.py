"""Links a launch script, its config, its Python files and its pinned releases into one job."""
