"""Ordinary work with four libraries that hold many objects in their own ways. `row` passes through all of them."""

import os

os.environ["QT_QPA_PLATFORM"] = "offscreen"


def with_numpy(row):
    import numpy

    for _ in range(20):
        objects = numpy.empty(30, dtype=object)
        objects[::2] = row
        taken = numpy.concatenate([objects, objects[::-1]]).reshape(6, 10).T.copy()
        assert numpy.frompyfunc(lambda each: each is None, 1, 1)(taken).sum() == 30


def with_pandas(row):
    import pandas

    table = pandas.DataFrame({"key": list("abab") * 5, "row": [row, None] * 10, "value": range(20)})
    assert table.groupby("key")["row"].first()["a"] is row
    assert len(table.merge(table, on="key").dropna()) == 100


def with_lxml(row):
    from lxml import etree

    root = etree.fromstring("<a>" + "<b n='1'>x</b>" * 30 + "</a>")
    found = root.xpath("//b[f:keep(.)]", namespaces={"f": "f"}, extensions={("f", "keep"): lambda *_: bool(row)})
    assert len(found) == 30 and etree.tostring(root).count(b"<b") == 30


def with_qt(row):
    from PySide6 import QtCore

    class Sender(QtCore.QObject):
        sent = QtCore.Signal(object)

    application = QtCore.QCoreApplication.instance() or QtCore.QCoreApplication([])
    sender, got = Sender(), []
    sender.setProperty("row", row)
    sender.sent.connect(got.append, QtCore.Qt.QueuedConnection)
    for _ in range(10):
        sender.sent.emit(row)
        application.processEvents()
    assert got == [sender.property("row")] * 10
