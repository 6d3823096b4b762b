"""What training sites do to their rows, adapting to a new one, calibration and familiarity."""
