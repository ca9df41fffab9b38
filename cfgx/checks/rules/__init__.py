"""A folder for each dialect, named as in `translator`, and `common` for all of them."""
