"""What runs inside an image. runtime/payload.py sends this package there, and calls one of its functions.

It runs on the image's Python, which may be 3.9, as any user and under a read-only root, and it cannot import the
toolkit. Ray's workers do not have this package. So what is sent to them is defined inside a function, and uses no
other name of its module.
"""
