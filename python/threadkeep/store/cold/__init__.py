"""The cold tier: each archived thread's blocks as one object in a folder or a bucket.

`records.py` has the protocol, and `tiered.py` the store that hides it from everything above.
"""
