"""The cost of a node's features, and how well synthesis keeps a real node's semivariogram.

    python -m benchmarks.features SCANS

The baseline is the time that the same node's RECIST axes take.
"""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dicomnode.reading.labelled import find_cases
from pipeline.characterization import characterize
from pipeline.learning.dataset import Case
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import labelled_parts

LAGS = (1, 2, 3, 5, 10)


def report(cases: Iterable[Case]) -> None:
    seconds, baseline_s, ratios = [], [], []
    for case in cases:
        scan = case.load()
        parts = labelled_parts(scan.labels)
        for node in (node for node in scan.nodes if node.sure):
            start = time.process_time()
            measure_axes(parts[node.label])
            baseline_s.append(time.process_time() - start)
            start = time.process_time()
            values = characterize(scan.ct, parts[node.label])
            seconds.append(time.process_time() - start)
            ratios.append(
                [values[f"synthetic_variogram_{h:02}"] / values[f"variogram_{h:02}"] for h in LAGS]
            )
    print(f"{len(seconds)} nodes; CPU s: median {np.median(seconds):.2f}, most {max(seconds):.2f}")
    print(f"{np.median(np.divide(seconds, baseline_s)):.0f} x baseline")
    print("synthetic / original semivariogram: 10th, 50th and 90th percentile")
    for lag, spread in zip(LAGS, np.percentile(ratios, [10, 50, 90], axis=0).T, strict=True):
        print(f"  lag {lag:2}: {spread.round(2)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    report(find_cases(parser.parse_args().scans))
