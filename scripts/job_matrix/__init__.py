"""Every run of a folder, converted to every target and back, started unedited. See `__main__`."""
