"""How much more a word is like a generator's output than like something that a programmer named."""

import re
from math import log2

# After a letter, or at the start of a word: the bits that each of a to z takes to encode, rounded, and 9 at most.
# They were counted over the distinct words of CPython 3.11's standard library.
_BITS_AFTER = {
    " ": "45444555486445547434566688",
    "a": "85448758596343959343667769",
    "b": "35564787358366468446499858",
    "c": "39573783494467278463589969",
    "d": "46652678298566478546477979",
    "e": "47435568798453756334866579",
    "f": "48654379299477369454488969",
    "g": "48662754499454579345578988",
    "h": "27662787396666379564598968",
    "i": "55455559899442459544959795",
    "j": "39562696494667369647397969",
    "k": "47552656398475667535685969",
    "l": "37652788398377369855579949",
    "m": "25862798397657339846599979",
    "n": "48433538496676469743668989",
    "o": "66448668696442549344465799",
    "p": "37663676498387349354587959",
    "q": "67567778789576774546177999",
    "r": "37552668396656369544677969",
    "s": "58463774396567547742487969",
    "t": "37562794399567469345587958",
    "u": "54564669598343649343899899",
    "v": "26681768399777569667868988",
    "w": "27553684398574479446886699",
    "x": "56453476499557539552667468",
    "y": "56554668499444629533755766",
    "z": "37571687399677469666797967",
}
# A name is a few long pieces, as in `XMLParser64`. Random text has many short ones.
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|.")
_BITS_OF_A_PIECE = {1: 6.0, 2: 5.0}  # by its length
_BITS_OF_A_LONGER_PIECE = 2.0
_BITS_OF_A_SEPARATOR = 2.0
_CLASSES = {re.compile("[a-z]"): 26, re.compile("[A-Z]"): 26, re.compile("[0-9]"): 10}


def randomness(word: str) -> float:
    """The log2 of the odds that its characters were drawn evenly from their classes, against its being a name."""
    alphabet = sum(size for characters, size in _CLASSES.items() if characters.search(word))
    return sum(map(_bits_in_a_name, _PIECE.findall(word))) - len(word) * log2(max(alphabet, 2))


def _bits_in_a_name(piece: str) -> float:
    if not piece.isalnum():
        return _BITS_OF_A_SEPARATOR
    bits = _BITS_OF_A_PIECE.get(len(piece), _BITS_OF_A_LONGER_PIECE)
    if piece.isdigit():
        return bits + len(piece) * log2(10)
    letters = piece.lower()
    pairs = zip(" " + letters, letters, strict=False)
    return bits + sum(int(_BITS_AFTER[before][ord(letter) - ord("a")]) for before, letter in pairs)
