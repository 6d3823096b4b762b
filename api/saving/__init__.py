"""The saved format, and the way from older formats to it."""
