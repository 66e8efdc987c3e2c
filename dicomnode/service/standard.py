"""Values that the DICOM standard fixes."""

from pydicom.uid import UID

# The services that are not storage. pynetdicom makes these names at run time, unseen by mypy.
VERIFICATION = UID("1.2.840.10008.1.1")
COMMITMENT = UID("1.2.840.10008.1.20.1")  # the push model
COMMITMENT_INSTANCE = UID("1.2.840.10008.1.20.1.1")
FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")  # study root, as is the next
MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")

# The statuses of storing: PS3.4 B.2.3 and PS3.7 C.
SUCCESS = 0x0000
PROCESSING_FAILURE = 0x0110
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
