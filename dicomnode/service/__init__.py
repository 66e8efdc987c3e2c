"""The DICOM node: listener, spool, ledger, completion, analysis and delivery.

`node.Node` puts the parts together. Nothing is imported here, so that `jobs` starts quickly.
"""
