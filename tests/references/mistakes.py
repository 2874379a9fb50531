"""Jobs that each lose one reference in tests/programs/careless.c, on the line that is marked."""

import subprocess
import textwrap
from typing import NamedTuple

from tests.harness import PROGRAMS

SOURCE = PROGRAMS / "careless.c"
_HEADER = """\
import gc, threading, careless
class Row:
    def __init__(self, number):
        self.number = number
def work():
    gc.collect()
    return [str(number) * 2 for number in range(3000)]
"""


class Mistake(NamedTuple):
    function: str
    how: str
    object_type: str
    job: str

    @property
    def script(self):
        return _HEADER + textwrap.dedent(self.job).lstrip("\n")


MISTAKES = {
    "borrowed": Mistake(
        "first",
        "handed-over",
        "Row",
        """
        rows = [Row(number) for number in range(50)]
        head = careless.first(rows)  # lost
        work()
        del head
        work()
        print(rows[0].number)
        """,
    ),
    "method": Mistake(
        "box_peek",
        "handed-over",
        "tuple",
        """
        box = careless.Box(tuple(range(3)))
        size = len(box.get()) + len(box.peek())  # lost
        work()
        print(box.get())
        """,
    ),
    "before a destructor": Mistake(
        "box_peek",
        "handed-over",
        "Row",
        """
        row = Row(8)
        careless.Box(row).peek()  # lost
        work()
        print(row.number)
        """,
    ),
    "attribute": Mistake(
        "box_content",
        "handed-over",
        "float",
        """
        box = careless.Box(len(work()) / 7)
        seen = {"weight": box.content}  # lost
        work()
        seen.clear()
        print([number / 3 for number in range(9)], box.get())
        """,
    ),
    "subscript": Mistake(
        "box_item",
        "handed-over",
        "dict",
        """
        box = careless.Box([{"id": number} for number in range(5)])
        def total():
            return box[3]["id"] + 1  # lost
        total()
        work()
        print(box.get())
        """,
    ),
    "operator": Mistake(
        "box_add",
        "released",
        "list",
        """
        table = {"extra": [1, 2]}
        joined = careless.Box([0]) + table["extra"]  # lost
        work()
        print(table)
        """,
    ),
    "released": Mistake(
        "measure",
        "released",
        "str",
        """
        names = [f"name {number}" for number in range(9)]
        backup = list(names)
        careless.measure(names[4])  # lost
        work()
        del backup
        print(names)
        """,
    ),
    "released at once": Mistake(
        "measure",
        "released",
        "str",
        """
        work()
        careless.measure(str(len(work())) + "x")  # lost
        """,
    ),
    "stolen": Mistake(
        "wrap",
        "handed-over",
        "Row",
        """
        row = Row(1)
        wrapped = careless.wrap(row)  # lost
        work()
        del wrapped
        print(row.number)
        """,
    ),
    "kept": Mistake(
        "remember",
        "kept",
        "Row",
        """
        def configure():
            row = Row(2)
            careless.remember(row)  # lost
            work()
        configure()
        work()
        print(careless.recall())
        """,
    ),
    "kept and released": Mistake(
        "box_set_spare",
        "kept",
        "Row",
        """
        rows, box = [Row(3)], careless.Box(0)
        box.spare = rows[0]  # lost
        work()
        del box
        work()
        """,
    ),
    "after a callback": Mistake(
        "notify",
        "released",
        "Row",
        """
        rows = [Row(4)]
        careless.notify(lambda row: careless.Box(row).get().number + 1, rows[0])  # lost
        work()
        """,
    ),
    "one failure": Mistake(
        "checksum",
        "released",
        "bytes",
        """
        records = [b"%s%d" % (b"!" * (number == 7123), number) for number in range(20000)]
        def check(record):
            return careless.checksum(record)  # lost
        for record in records:
            try:
                check(record)
            except ValueError:
                pass
        print(sum(map(len, records)))
        """,
    ),
    "in a thread": Mistake(
        "first",
        "handed-over",
        "Row",
        """
        rows = [Row(5)]
        def look():
            careless.first(rows)  # lost
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        work()
        """,
    ),
    "at the exit": Mistake(
        "first",
        "handed-over",
        "str",
        """
        rows = [str(6) * 3]
        head = careless.first(rows)  # lost
        work()
        """,
    ),
    "beside an unseen owner": Mistake(
        "first",
        "handed-over",
        "Row",
        """
        rows = [Row(7)]
        head = careless.first(rows)  # lost
        work()
        careless.hide(rows[0])
        work()
        careless.unhide()
        del head
        work()
        """,
    ),
    "passed to an unseen owner": Mistake(
        "first",
        "handed-over",
        "Row",
        """
        rows = [Row(7)]
        careless.hide(careless.first(rows))  # lost
        work()
        careless.unhide()
        work()
        print(rows[0].number)
        """,
    ),
    "passed to an unseen owner, on a beaten path": Mistake(
        "same",
        "handed-over",
        "Row",
        """
        rows = [Row(7)]
        def fetch(function):
            return function(rows[0])  # lost
        copies = [fetch(careless.own) for _ in range(3000)]
        copies.clear()
        careless.pin(fetch(careless.same))
        work()
        careless.unpin(rows[0])
        print(rows[0].number)
        """,
    ),
    "after an unseen owner has let go": Mistake(
        "first",
        "handed-over",
        "Row",
        """
        rows = [Row(7)]
        careless.hide(rows[0])
        careless.unhide()
        careless.first(rows)  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "an argument on the frame's stack": Mistake(
        "second",
        "handed-over",
        "Row",
        """
        rows = [Row(7)]
        careless.second(0, rows[0])  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "after a healthy function": Mistake(
        "same",
        "handed-over",
        "Row",
        """
        rows = [Row(9)]
        list(map(careless.same, map(careless.own, rows)))  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "within a healthy function": Mistake(
        "same",
        "handed-over",
        "Row",
        """
        rows = [Row(9)]
        careless.apply(careless.same, rows[0])  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "lent by a helper": Mistake(
        "last",
        "handed-over",
        "Row",
        """
        rows = [Row(9)]
        careless.last(rows)  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "initialiser": Mistake(
        "peg_init",
        "kept",
        "Row",
        """
        rows = [Row(9)]
        peg = careless.Peg(rows[0])  # lost
        work()
        del peg
        work()
        print(rows[0].number)
        """,
    ),
    "destructor": Mistake(
        "greedy_dealloc",
        "released",
        "Row",
        """
        rows = [Row(9)]
        boxes = [careless.Box(rows[0]), careless.Greedy(rows[0]), careless.Box(rows[0])]
        del boxes  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "late in a long call": Mistake(
        "total",
        "released",
        "str",
        """
        words = ["x" * size for size in range(500, 6, -1)]
        careless.total(words)  # lost
        work()
        print(words[-1])
        """,
    ),
    "after a long callback": Mistake(
        "notify",
        "released",
        "Row",
        """
        rows = [Row(9)]
        careless.notify(lambda _: len(work()), rows[0])  # lost
        work()
        print(rows[0].number)
        """,
    ),
    "class": Mistake(
        "kind_of",
        "handed-over",
        "type",
        """
        Cell = type("Cell", (), {})
        cell = Cell()
        for _ in range(30):
            careless.kind_of(cell)  # lost
            work()
        """,
    ),
    "static class": Mistake(
        "kind_of",
        "handed-over",
        "type[careless.Box]",
        """
        box = careless.Box(0)
        for _ in range(100):
            careless.kind_of(box)  # lost
        """,
    ),
    "None": Mistake(
        "nothing",
        "handed-over",
        "NoneType",
        """
        for number in range(100000):
            careless.nothing()  # lost
            row = [None, careless.Box(None)]
        """,
    ),
}


def build(python, folder, *flags):
    ask = "import sysconfig; print(sysconfig.get_paths()['include'])"
    include = subprocess.run([python, "-c", ask], capture_output=True, text=True, check=True).stdout.strip()
    # -O2 would merge the functions that are alike.
    command = ["gcc", "-O2", "-fno-ipa-icf", "-g", "-shared", "-fPIC", f"-I{include}", *flags, SOURCE]
    subprocess.run([*command, "-o", folder / "careless.so"], check=True)
