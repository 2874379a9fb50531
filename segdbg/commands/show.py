"""`segdbg show`: print a saved report or bundle."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from segdbg.commands.printing import print_json, print_report
from segdbg.errors import SegdbgError
from segdbg.model.report import Report
from segdbg.model.text import printable
from segdbg.storage.decoding import decode_report
from segdbg.storage.loading import locate, read_json


def show(path: Path | None, *, output_format: str, everything: bool, symbols: Path | None) -> None:
    file = locate(path)
    data = read_json(file)
    saved = decode_report(data, file)
    report = _with_symbols(saved, symbols) if symbols else saved
    if output_format == "json":
        as_saved = msgspec.json.Decoder(float_hook=float).decode(data)
        print_json(_updated(as_saved, msgspec.to_builtins(saved), msgspec.to_builtins(report)))
    else:
        print_report(report, output_format=output_format, everything=everything)


def _with_symbols(report: Report, folder: Path) -> Report:
    from segdbg.analysis.conclude import analyse
    from segdbg.symbols.names import readable_name
    from segdbg.system.debug_files import name_frames

    if not os.path.exists(folder):
        raise SegdbgError(f"{folder} does not exist", "Point --symbols at a folder of unstripped or debug files.")
    named = name_frames(report, folder, readable_name)
    if named.threads == report.threads:
        note = f"segdbg: nothing in {folder} names a frame of this report. Files are matched by build id; see --all."
        print(printable(note), file=sys.stderr)
        return report
    return analyse(named)


def _updated(raw: Any, before: Any, after: Any) -> Any:
    """`raw` with the changes from `before` to `after`, so that the fields of a later segdbg are kept."""
    if before == after:
        return raw
    if all(isinstance(value, dict) for value in (raw, before, after)):
        return raw | {key: _updated(raw.get(key, value), before.get(key), value) for key, value in after.items()}
    if all(isinstance(value, list) for value in (raw, before, after)) and len(raw) == len(before) == len(after):
        return [_updated(*values) for values in zip(raw, before, after, strict=True)]
    return after
