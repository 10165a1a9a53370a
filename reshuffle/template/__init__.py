"""What `reshuffle init` writes beside the configs."""
