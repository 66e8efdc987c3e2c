"""What lies in the folders, zips and files that a user names."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

from dicomnode.reading import limits
from dicomnode.reading.choice import Skipped
from dicomnode.reading.files import is_dicom, refusing
from dicomnode.reading.header import CT_CLASSES, Instance
from pipeline.reasons import Code, Reason, Refusal

VOLUME_SUFFIXES = (".nii.gz", ".nii", ".nrrd")
_INDEX_FILES = ("DICOMDIR", "DIRFILE")


@dataclass
class Inputs:
    instances: list[Instance] = field(default_factory=list)
    volumes: list[Path] = field(default_factory=list)  # NIfTI and NRRD
    archives: list[Path] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def volume_stem(path: Path) -> str | None:
    """The name of a NIfTI or NRRD file without its suffix; None for other files."""
    suffix = next((s for s in VOLUME_SUFFIXES if path.name.lower().endswith(s)), None)
    return path.name[: -len(suffix)] if suffix else None


def find_inputs(paths: Iterable[Path], scratch: Path, *, leave_out: Path | None = None) -> Inputs:
    """Zips are expanded under `scratch`; zips within zips are not."""
    inputs = Inputs()
    for path in dict.fromkeys(paths):
        found = find_instances([path], leave_out=leave_out)
        for archive in found.archives:
            try:
                inner = find_instances([_expand(archive, scratch)])
            except Refusal as refusal:
                found.skipped.append(Skipped(str(archive), None, refusal.reason))
            else:
                _extend(found, inner)
        if any(header.sop_class_uid in CT_CLASSES for _, header in found.instances):
            found.volumes.clear()  # beside DICOM they are masks, or copies of the same scans
        if not (found.instances or found.volumes or found.skipped):
            what = "holds no DICOM, NIfTI or NRRD image" if path.exists() else "does not exist"
            found.skipped.append(Skipped(str(path), None, Reason(Code.NO_IMAGES, f"It {what}.")))
        _extend(inputs, found)
    return inputs


def find_instances(paths: Iterable[Path], *, leave_out: Path | None = None) -> Inputs:
    """Read the header of every DICOM file, whatever its name."""
    found = Inputs()
    for path in paths:
        for file in walk(path, leave_out=leave_out):
            try:
                if volume_stem(file):
                    found.volumes.append(file)
                elif file.suffix.lower() == ".zip":
                    found.archives.append(file)
                elif file.stem.upper() not in _INDEX_FILES and is_dicom(file):
                    found.instances.append(Instance.read(file))
            except Refusal as refusal:
                found.skipped.append(Skipped(str(file), None, refusal.reason))
    return found


def walk(path: Path, *, leave_out: Path | None = None) -> Iterator[Path]:
    """Regular files in name order, through links but never in circles, without macOS's shadows."""
    if path.is_file():
        yield path
    seen = {leave_out.resolve()} - {path.resolve()} if leave_out else set()
    errors: list[OSError] = []
    for parent, folders, names in os.walk(path, onerror=errors.append, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("._"))
        yield from filter(os.path.isfile, files)
    # A folder that we may not list then fails to open, and is reported instead of passed over.
    yield from (Path(error.filename) for error in errors if isinstance(error, PermissionError))


def _extend(inputs: Inputs, more: Inputs) -> None:
    inputs.instances += more.instances
    inputs.volumes += [path for path in more.volumes if path not in inputs.volumes]
    inputs.skipped += more.skipped


def _expand(path: Path, scratch: Path) -> Path:
    """`zipfile` keeps members inside the folder, and never writes more than their stated size."""
    with refusing(Code.UNREADABLE, "The zip cannot be expanded"), ZipFile(path) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        allowed = max(limits.ZIP_RATIO_FROM_BYTES, limits.MAX_EXPANSION * path.stat().st_size)
        if len(members) > limits.MAX_ZIP_MEMBERS or size > min(allowed, limits.MAX_ZIP_BYTES):
            raise Refusal(
                Code.TOO_LARGE,
                f"The zip expands to {size / limits.GIB:.1f} GiB in {len(members):,} files; the "
                f"limits are {limits.MAX_ZIP_BYTES // limits.GIB} GiB, {limits.MAX_EXPANSION} "
                f"times its own size and {limits.MAX_ZIP_MEMBERS:,} files.",
            )
        if any(member.flag_bits & 1 for member in members):
            raise Refusal(Code.UNREADABLE, "The zip is protected by a password.")
        scratch.mkdir(parents=True, exist_ok=True)
        if size > shutil.disk_usage(scratch).free:
            raise Refusal(Code.TOO_LARGE, "There is too little free disk space to expand the zip.")
        folder = Path(tempfile.mkdtemp(dir=scratch))
        taken = set()
        for number, member in enumerate(members):
            # Exports often repeat a name for each series; none may overwrite another.
            name = member.filename.casefold()
            archive.extract(member, folder / f"{number}~" if name in taken else folder)
            taken.add(name)
        return folder
