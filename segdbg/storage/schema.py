"""The JSON Schema of report.json, made from the model: `python -m segdbg.storage.schema > docs/report.schema.json`."""

import json

import msgspec

from segdbg.model.facts import SCHEMA_VERSION
from segdbg.model.report import Report


def schema_text() -> str:
    schema = msgspec.json.schema(Report)
    report = schema["$defs"].pop("Report")
    report["properties"]["schema_version"] = {"type": "integer", "const": SCHEMA_VERSION}
    report["properties"]["segdbg_version"].pop("default")
    report["required"] = ["schema_version", *report["required"]]
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"segdbg report, format {SCHEMA_VERSION}",
        "description": "Fields and values may be added to this format. Readers ignore those that they do not know.",
    }
    return json.dumps(head | report | head | {"$defs": schema["$defs"]}, indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
