"""The values of every anatomy map. A structure's name in files is its name here in lower case."""

from enum import IntEnum


class Structure(IntEnum):
    # Traced in the training labels; found by atlas fusion or by the network.
    HEART = 1
    ASCENDING_AORTA = 2
    AORTIC_ARCH = 3
    DESCENDING_AORTA = 4
    BRACHIOCEPHALIC_ARTERY = 5
    LEFT_CAROTID = 6
    LEFT_SUBCLAVIAN = 7
    SVC = 8
    RIGHT_BRACHIOCEPHALIC_VEIN = 9
    LEFT_BRACHIOCEPHALIC_VEIN = 10
    AZYGOS_ARCH = 11
    AZYGOS_VEIN = 12
    PULMONARY_TRUNK = 13
    RIGHT_PULMONARY_ARTERY = 14
    LEFT_PULMONARY_ARTERY = 15
    SUPERIOR_PULMONARY_VEINS = 16
    INFERIOR_PULMONARY_VEINS = 17
    ESOPHAGUS = 18
    THYROID = 19
    PERICARDIAL_RECESS = 20
    MASS = 21
    # Found by threshold, for both methods.
    RIGHT_LUNG = 31
    LEFT_LUNG = 32
    AIRWAYS = 33
    SPINE = 34
    BONE = 35


FIRST_NODE = 101  # in a training label map, each node has a value of its own from here up
