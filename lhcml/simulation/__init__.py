"""Events from Pythia 8."""
