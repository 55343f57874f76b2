"""Reads a user's data set, a row at a time: a table, a file of texts, or a folder by class."""
