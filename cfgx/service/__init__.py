"""The API over HTTP, and the page that uses it."""
