"""ROVAE's story and its trust components."""
