"""Training the network: prepared scans, simulated patches, the U-Net and its loop."""
