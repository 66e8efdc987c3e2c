"""Everything that knows DICOM or the outside world."""

from importlib.metadata import version

__version__ = version("mediastinode")
