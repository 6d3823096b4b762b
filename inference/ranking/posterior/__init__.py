"""What an engine found, and the answers that follow from it."""
