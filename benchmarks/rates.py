"""Training and sampling rates of each preset on the best device here, a GPU if there is one."""

import torch
from common import timed

import lhcml
from lhcml.training import devices

if __name__ == "__main__":
    device, events = devices.choose(), lhcml.datasets.zjets(3)
    size = 200_000 if device.type == "cpu" else 8_000_000
    print(devices.describe(device), "torch", torch.__version__)
    for preset in ("default", "large", "thesis"):
        model = lhcml.JetGPT(preset).fit(
            events, steps=300 if device.type == "cpu" else 1500, progress=False
        )
        history = model.history  # from the first validation on, so without the preparation
        trained = (history.events[-1] - history.events[0]) / (
            history.seconds[-1] - history.seconds[0]
        )
        model.sample(size // 8)
        sampled = size / timed(model.sample, size)[1]
        memory = (
            f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if device.type == "cuda" else ""
        )
        print(
            f"{preset:8} {trained:12,.0f} trained/s {sampled:12,.0f} sampled/s{memory}  {model}",
            flush=True,
        )
