"""Time redaction on hostile lines at two sizes. Linear time makes the second column four times the first."""

import time

from segdbg.model.facts import Frame, Private, Process, Thread
from segdbg.model.report import Report
from segdbg.share.redact.redaction import redact

SIZES = (250_000, 1_000_000)
UNITS = [
    *(
        "a",
        "a ",
        "a.",
        "-",
        "/",
        " ",
        "\\",
        "'",
        "0",
        "\n",
        "a=",
        "aB1",
        "://",
        "://a:",
        "://a:b@",
        "a:a@",
        "eyJ",
        "sk-",
    ),
    *(
        "hf_",
        "SG.",
        "token=",
        "token='",
        'token=\\"',
        "token=a(",
        "--token ",
        "token: a ",
        "Bearer ",
        "-u a",
        "Cookie:",
    ),
    *("%3D", "token%3D", "aB1/", "a!B", "abcd-", "N1a", "://a:b", "password is ", "a.b/", "commit "),
    *("/home/", "/home/a/", "ingrid", "ingrid_", "root ", "user ", "orion.", "sesame", "-----BEGIN ", "PASSWORD={n} "),
    *("a@", "a@b.", "a:b@c ", "\x1b[0m", "token\x1b[0m=", "mysql ", "echo ", "Authorization: a ", "token:\n ", "'a',"),
    *(
        "password = '{n}'\n",
        "f(token='a', ",
        "token='a' (\n",
        "f'{",
        "'token' ",
        "PWD={",
        "a=b, ",
        "token \n",
        "auth=[\n",
        "auth:\n- ",
    ),
    *(
        "-----BEGIN PRIVATE KEY-----",
        "-----END PRIVATE KEY-----\n",
        "-----BEGIN PRIVATE KEY-----\n" + "A" * 900 + "!\n",
    ),
]


def seconds(unit: str, size: int) -> float:
    line = "".join(unit.replace("{n}", f"x{number:08}") for number in range(size // len(unit)))[:size]
    report = Report(
        kind="crash",
        process=Process(host="orion.lab.example.org"),
        private=Private(home="/root", user="ingrid", secrets=["sesame-sesame"]),
        output_tail=[line],
        threads=[Thread(frames=[Frame(kind="python", source=line + " ")])],
    )
    start = time.process_time()
    redact(report)
    return (time.process_time() - start) / 2  # the line is there twice: as output, and as code


def main() -> None:
    results = {unit: [seconds(unit, size) for size in SIZES] for unit in UNITS}
    print(
        f"The slowest of {len(UNITS)} patterns, in CPU seconds for a line of {SIZES[0]:,} and {SIZES[1]:,} characters"
    )
    for unit, (small, large) in sorted(results.items(), key=lambda item: -item[1][1])[:8]:
        print(f"  {unit[:30]!r:36} {small:6.2f} {large:6.2f}")


if __name__ == "__main__":
    main()
