// Knows the layout that version 11 of the runtime had.
struct Device {
    int *max_threads;
};

extern "C" Device *current_device();

namespace quant {
__attribute__((noinline)) int block_size() { return *current_device()->max_threads / 4; }
}  // namespace quant

extern "C" int float_quantize() { return quant::block_size() + 1; }
