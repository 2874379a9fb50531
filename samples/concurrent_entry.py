"""Two threads call a library that keeps its state in a global."""

import threading

import native

tokenizer = native.load("tokenizer")


def count_words(text):
    return tokenizer.count_words(text)


threading.Thread(target=count_words, args=[b"one two"], daemon=True).start()
count_words(b"three four five")
