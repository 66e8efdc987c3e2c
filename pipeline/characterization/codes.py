"""The features that have a standard code (DICOM PS3.16, CID 7467, 7468, 7470, 7471 and 7477)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CodedFeature:
    name: str  # the key in a node's features
    value: str
    scheme: str
    meaning: str
    unit: str = "1"  # UCUM
    unit_meaning: str = "no units"


_MM = ("mm", "millimeter")
_MM2 = ("mm2", "square millimeter")

_GLCM = {
    "entropy": ("TU9B", "Joint Entropy"),
    "energy": ("8ZQL", "Angular Second Moment"),
    "correlation": ("NI2N", "Correlation"),
    "contrast": ("ACUI", "Contrast"),
    "variance": ("UR99", "Joint Variance"),
    "sum_average": ("ZGXS", "Sum Average"),
    "sum_variance": ("OEEB", "Sum Variance"),
    "sum_entropy": ("P6QZ", "Sum Entropy"),
    "difference_variance": ("D3YU", "Difference Variance"),
    "difference_entropy": ("NTRS", "Difference Entropy"),
    "information_correlation_1": ("R8DG", "First Measure of Information Correlation"),
    "information_correlation_2": ("JN9H", "Second Measure of Information Correlation"),
    "autocorrelation": ("QWB0", "Autocorrelation"),
    "dissimilarity": ("8S9J", "Dissimilarity"),
    "homogeneity": ("WF0Z", "Inverse Difference Moment"),
    "cluster_prominence": ("AE86", "Cluster Prominence"),
    "cluster_shade": ("7NFM", "Cluster Shade"),
    "maximum_probability": ("GYBY", "Joint Maximum"),
    "inverse_difference": ("IB1Z", "Inverse Difference"),
    "inverse_difference_normalized": ("NDRX", "Normalized Inverse Difference"),
    "inverse_difference_moment_normalized": ("1QCO", "Normalized Inverse Difference Moment"),
}

CODED_FEATURES = (
    CodedFeature("shape_area_mm2", "42798000", "SCT", "Area", *_MM2),
    CodedFeature("shape_major_axis_mm", "131187009", "SCT", "Major Axis", *_MM),
    CodedFeature("shape_minor_axis_mm", "131188004", "SCT", "Minor Axis", *_MM),
    CodedFeature("shape_perimeter_mm", "131191004", "SCT", "Perimeter", *_MM),
    CodedFeature("shape_fractal_dimension", "126050", "DCM", "Fractal Dimension"),
    CodedFeature("solid_surface_area_mm2", "C0JK", "IBSI", "Surface Area of Mesh", *_MM2),
    CodedFeature("solid_sphericity", "QCFX", "IBSI", "Sphericity"),
    CodedFeature("solid_major_axis_mm", "TDIC", "IBSI", "Major Axis in 3D Length", *_MM),
    CodedFeature("solid_minor_axis_mm", "P9VJ", "IBSI", "Minor Axis in 3D Length", *_MM),
    CodedFeature("solid_least_axis_mm", "7J51", "IBSI", "Least Axis in 3D Length", *_MM),
    CodedFeature("solid_elongation", "Q3CK", "IBSI", "Elongation"),
    CodedFeature("solid_flatness", "N17B", "IBSI", "Flatness"),
    *(
        CodedFeature(f"glcm_{name}", value, "IBSI", f"{meaning} of GLCM")
        for name, (value, meaning) in _GLCM.items()
    ),
)
