"""A size of 0 reaches a division in C++."""

import native

images = native.load("images")


def count_tiles(width, zoom):
    return images.tiles_across(width, 256 >> zoom)


count_tiles(width=4096, zoom=9)
