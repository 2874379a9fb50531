"""How segdbg calls these scripts. Arguments and results are JSON, so no text is ever a command."""

import importlib
import json
from typing import Any, Dict

REPLY_MARK = b"segdbg-reply "


def perform(request: str) -> Any:
    call: Dict[str, Any] = json.loads(bytes.fromhex(request).decode("ascii"))
    module, function = call["name"].split(".")
    return getattr(importlib.import_module("." + module, __package__), function)(**call["arguments"])


def answer(request: str) -> None:
    """Write the result as one marked line, outside MI: MI is slow to parse, and cannot carry invalid UTF-8."""
    result = json.dumps(perform(request))
    with open(1, "wb", closefd=False) as pipe:
        pipe.write(b"\n" + REPLY_MARK + result.encode("ascii") + b"\n")
