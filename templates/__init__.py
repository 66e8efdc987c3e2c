"""Shipped data: atlases, trained models and their model card, the station table."""

from pathlib import Path

FOLDER = Path(__file__).parent
MODELS = FOLDER / "models"
