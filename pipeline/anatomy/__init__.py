"""Where things are: lungs, airways, spine, and the structures of the mediastinum."""
