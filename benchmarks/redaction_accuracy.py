"""Count the secrets that redaction lets through, and the evidence that it loses, on `redaction_samples.py`.

Each FILE that is given is real text with no secret in it, such as the output of `nm -D`. Its changed lines are counted.
"""

import random
import re
import string
import sys
import uuid
from collections import Counter
from pathlib import Path

from redaction_samples import EVIDENCE, SECRETS

from segdbg.model.report import Report
from segdbg.share.redact.redaction import redact

DRAWS = 20
VISIBLE = 8
"""A secret has leaked if this many of its characters in a row can be read."""
BASE_62 = string.ascii_letters + string.digits
ALPHABETS = {
    "hex": "0123456789abcdef",
    "lower": string.ascii_lowercase,
    "alpha": string.ascii_letters,
    "upper": string.ascii_uppercase + string.digits,
    "b32": string.ascii_uppercase + "234567",
    "b32low": string.ascii_lowercase + "234567",
    "b36": string.ascii_lowercase + string.digits,
    "b58": re.sub("[0OIl]", "", BASE_62),
    "b62": BASE_62,
    "b64": BASE_62 + "+/",
    "url": BASE_62 + "-_",
    "print": BASE_62 + "!#$%&*+-=?@^_~",
}
HUMAN = ["Summer2026", "blue-heron7", "correcthorse", "Tr0ub4dor"]


def filled(template: str, generator: random.Random) -> tuple[str, list[str]]:
    """The line, and its secrets. Short groups are one secret."""
    parts = []

    def draw(found: re.Match[str]) -> str:
        if found[1] == "uuid":
            parts.append(str(uuid.UUID(int=generator.getrandbits(128), version=4)))
        elif found[1] == "human":
            parts.append(generator.choice(HUMAN))
        else:
            parts.append("".join(generator.choices(ALPHABETS[found[1]], k=int(found[2]))))
        return parts[-1]

    line = re.sub(r"\{([a-z]\w+)(?::(\d+))?\}", draw, template).replace("{{", "{").replace("}}", "}")
    long_parts = [part for part in parts if len(part) >= VISIBLE]
    return line, long_parts or ["-".join(parts)]


def redacted(line: str) -> str:
    return "\n".join(redact(Report(kind="crash", output_tail=[line])).output_tail)


def has_leaked(line: str, secrets: list[str]) -> bool:
    shown = redacted(line)
    return any(each[at : at + VISIBLE] in shown for each in secrets for at in range(len(each) - VISIBLE + 1))


def main() -> None:
    generator = random.Random(0)
    checks = {"leaked": (SECRETS, has_leaked), "lost evidence": (EVIDENCE, lambda line, _: redacted(line) != line)}
    for title, (table, fails) in checks.items():
        templates = table.strip().split("\n")
        failed = Counter(each for each in templates for _ in range(DRAWS) if fails(*filled(each, generator)))
        print(f"{failed.total()} of {len(templates) * DRAWS} lines {title}, from {len(templates)} samples")
        for template, count in failed.most_common():
            print(f"  {count:2} of {DRAWS}  {template}")
    for file in sys.argv[1:]:
        lines = Path(file).read_text(errors="replace").splitlines()
        print(f"{sum('<secret>' in redacted(line) for line in lines)} of {len(lines)} lines lost text in {file}")


if __name__ == "__main__":
    main()
