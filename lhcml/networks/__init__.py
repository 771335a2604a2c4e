"""Networks over channels: tensors only, no physics."""
