"""One reader and one writer for each dialect, and the ledger between them."""
