"""RECIST axes, flags and stations of each lesion; matching with a prior; response."""
