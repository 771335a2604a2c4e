"""Improving a generator: the search for an order of its channels, and DiscFormer."""
