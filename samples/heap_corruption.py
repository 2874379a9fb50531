"""One call writes past its buffer. The allocator notices in a later, innocent one."""

import native

records = native.load("records")


def close():
    records.close_table()


records.open_table()
records.set_title(b"x" * 2100)
close()
