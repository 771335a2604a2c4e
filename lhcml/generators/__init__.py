"""Event generators: a phase space, a network and the training loop, put together."""
