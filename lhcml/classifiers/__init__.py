"""Separating tt̄ resonances from background: features, estimators, metrics and limits."""
