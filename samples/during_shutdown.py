"""The program ends well, but a library's thread was never stopped."""

import native

native.load("uploader").start_uploads()
print("done")
