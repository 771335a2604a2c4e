"""Trains the shipped Z + jets model, and prints the scores for its card."""

from pathlib import Path

import pandas as pd

import lhcml

train, test = lhcml.split(lhcml.datasets.zjets(range(6)), test=0.2, seed=0)
model = lhcml.JetGPT().fit(train, steps=7000, seed=0)
model.save(Path(__file__).with_name("zjets.safetensors"))

scores = {}
for jets in model.multiplicities:
    generated = model.sample(50_000, seed=1, jets=jets)
    comparison = lhcml.compare(test, {"Train": train, "JetGPT": generated}).select(jets)
    scores[jets] = comparison.summary["JetGPT"]
print(model, model.cuts, pd.DataFrame(scores).to_string(float_format="{:.4f}".format), sep="\n")
