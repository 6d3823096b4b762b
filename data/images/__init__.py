"""Images as items."""
