"""A function returns a borrowed reference as its own. The object dies at one innocent line, and crashes another."""

import ctypes

import native

newest = native.load("shelf", "-g", holding_gil=True).newest
newest.argtypes, newest.restype = [ctypes.py_object], ctypes.py_object


def label_of(shelf):
    book = newest(shelf)
    label = f"{len(book)} chapters"
    del book
    return label


def count_chapters(shelves):
    for shelf in shelves:
        print(sum(len(book) for book in shelf))


shelves = [[(number,) * 50] for number in range(3)]
print([label_of(shelf) for shelf in shelves])
count_chapters(shelves)
