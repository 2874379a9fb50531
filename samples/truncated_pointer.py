"""With no restype, ctypes takes a returned pointer for an int and loses its top half."""

import native

images = native.load("images")


def width_of_new_image():
    image = images.create_image(1024, 768)
    return images.image_width(image)


width_of_new_image()
