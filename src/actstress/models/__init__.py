"""Network architectures, as `nn.Module`s with named sites, and their checkpoints."""
