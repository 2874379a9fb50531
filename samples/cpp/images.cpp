#include <cstdlib>

struct Image {
    int width, height;
};

extern "C" Image *create_image(int width, int height) {
    Image *image = static_cast<Image *>(std::malloc(sizeof(Image) + width * height));
    *image = {width, height};
    return image;
}

extern "C" int image_width(Image *image) { return image->width; }

extern "C" void invert(unsigned char *pixels, int count) {
    for (int i = 0; i < count; ++i) pixels[i] = ~pixels[i];
}

extern "C" int tiles_across(int width, int tile_width) { return width / tile_width; }

// Assumes that a row starts on a 16-byte boundary.
extern "C" void clear_row(char *row) {
    typedef float Four __attribute__((vector_size(16)));
    *reinterpret_cast<Four *>(row) = Four{};
}

// As if built with -march=native on another machine.
extern "C" void rotate_channels() {
#ifdef __aarch64__
    asm volatile(".inst 0x19010440");  // cpyfp, which came with Armv8.8
#else
    asm volatile("vprotd $8, %xmm0, %xmm0");  // only AMD's Bulldozer family had it
#endif
}
