"""The map viewer: a web page, and an HTTP server for the store's releases and reports."""
