"""A callback outlives the library that it is in."""

import _ctypes

import native

events = native.load("events")
plugin = native.load("events", "-DPLUGIN")


def shut_down_plugin():
    _ctypes.dlclose(plugin._handle)
    events.emit()


events.subscribe(plugin.on_event)
shut_down_plugin()
