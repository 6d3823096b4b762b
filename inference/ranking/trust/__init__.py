"""What follows from a trust component, found by running its own sample sites.

Margins have the shape `(rows, votes)`. A latent inside the plate of the votes is a vote's own, as `w` is.
Any other is `shared`, as reliabilities are.
"""
