"""Invertible maps between events and the channels that networks see, with their Jacobians."""
