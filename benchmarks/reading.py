"""Reading a series, beside SimpleITK in the same run.

    python -m benchmarks.reading SERIES [--slices 3000 --keep DIR]

With --slices, the series is first stretched to that many slices of 0.5 mm by repeating its lowest
one, as a whole-body scan has a chest and much else. --keep leaves that series for `analyze`.
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.reading import read_series
from dicomnode.synthetic import ct_datasets
from pipeline.volume import Grid, Volume

STEP_MM = 0.5
BLOCK = 100  # slices written at once, so that writing does not set the peak of memory


def stretch(folder: Path, slices: int, out: Path) -> None:
    scan = read_series(folder).scan
    steps = scan.grid.steps_lps_mm * [[STEP_MM / scan.grid.spacing_mm[0]], [1], [1]]
    origin = scan.grid.to_lps([len(scan.array) - 1, 0, 0]) - (slices - 1) * steps[0]
    grid = Grid((slices, *scan.grid.shape[1:]), origin, steps)
    out.mkdir(parents=True, exist_ok=True)
    for start in range(0, slices, BLOCK):
        block = grid.crop(np.s_[start : start + BLOCK, :, :])
        places = scan.grid.to_index(block.to_lps([[z, 0, 0] for z in range(block.shape[0])]))
        hu = scan.array[np.rint(places[:, 0]).astype(int).clip(min=0)]
        for number, image in enumerate(ct_datasets(Volume(hu, block)), start + 1):
            image.InstanceNumber = number
            image.SOPInstanceUID = f"2.25.{number}"
            image.save_as(out / f"{number}.dcm", enforce_file_format=True)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds, children included."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def compare(folder: Path) -> None:
    ours = timed(lambda: read_series(folder))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    itk = timed(lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))
    for name, own, baseline in zip(("wall", "CPU"), ours, itk, strict=True):
        print(f"{name}: {own:.2f} s, SimpleITK {baseline:.2f} s, ratio {own / baseline:.2f}")
    print(f"peak memory: {peak_gb:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", type=Path)
    parser.add_argument("--slices", type=int)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.series
        if arguments.slices:
            folder = arguments.keep or Path(scratch)
            stretch(arguments.series, arguments.slices, folder)
        compare(folder)


if __name__ == "__main__":
    main()
