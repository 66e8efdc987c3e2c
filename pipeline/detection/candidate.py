"""What a detector, or a reader's contour, hands to the shared stages."""

from dataclasses import dataclass

from pipeline.volume import Volume


@dataclass(frozen=True, eq=False)
class Candidate:
    membership: Volume  # float32 on a crop of the scan's own grid; the contour runs at 0.5
    confidence: float
    is_mass: bool = False  # solid tissue that is no discrete node
