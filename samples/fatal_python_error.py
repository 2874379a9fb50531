"""Native code deletes the thread state that it is running on, and the interpreter gives up."""

import native

objects = native.load("objects", holding_gil=True)


def stop_worker():
    objects.forget_thread()


stop_worker()
