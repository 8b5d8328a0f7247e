"""timm's checkpoints: its names for our architectures, its config.json, and where its files are found."""
