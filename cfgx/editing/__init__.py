"""Small changes to the user's own files, for fixes and for rescaling."""
