"""The node's web side: pages for people, STOW-RS for senders, health and metrics for monitors."""
