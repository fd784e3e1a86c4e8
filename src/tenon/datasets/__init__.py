"""Reads demonstrations and logs from files and tables, and measures what they hold."""
