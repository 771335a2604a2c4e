"""`make demo`: train for two minutes, compare with unseen events, and export."""

from pathlib import Path

import lhcml

out = Path("out")
out.mkdir(exist_ok=True)

train, test = lhcml.split(lhcml.datasets.zjets(jets=3), test=0.3, seed=0)
model = lhcml.JetGPT().fit(train, minutes=2)
model.save(out / "model.safetensors")
generated = model.sample(100_000, seed=1)
lhcml.write(generated, out / "generated.root")

comparison = lhcml.compare(test, {"Train": train, "JetGPT": generated})
print(comparison.table.to_string(float_format="{:.6g}".format, na_rep=""))
comparison.save_plots(out / "plots")
print(f"Wrote {out / 'generated.root'}, {out / 'model.safetensors'} and {out / 'plots'}")
