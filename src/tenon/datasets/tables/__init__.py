"""From a table of logged rows to episodes. Only this package needs pandas."""
