"""The kinds of file that checkpoints are made of, read and written without the libraries that own them."""
