"""The services that are not storage. pynetdicom makes these names at run time, unseen by mypy."""

from pydicom.uid import UID

VERIFICATION = UID("1.2.840.10008.1.1")
COMMITMENT = UID("1.2.840.10008.1.20.1")  # the push model
COMMITMENT_INSTANCE = UID("1.2.840.10008.1.20.1.1")
FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")  # study root, as is the next
MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
