"""The plain values that a report is made of."""

from typing import Annotated

from msgspec import Meta

Hex = Annotated[str, Meta(pattern=r"^0x[0-9a-f]{1,16}$")]
"""An address or offset as `hex()` writes it. JSON numbers lose 64-bit values in many readers."""
