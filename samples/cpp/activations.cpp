// The scratch buffer moves when it grows, but a pointer to the old one is kept.
#include <sys/mman.h>

namespace activations {

float *scratch, *cached;
long capacity;

__attribute__((noinline)) void apply_gelu(float *values, long count) {
    for (long i = 0; i < count; ++i) values[i] *= 0.5f;
}

}  // namespace activations

using namespace activations;

extern "C" void reserve(int count) {
    if (count <= capacity) return;
    void *larger = mmap(nullptr, count * sizeof(float), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scratch) munmap(scratch, capacity * sizeof(float));
    scratch = static_cast<float *>(larger);
    capacity = count;
}

extern "C" void gelu(int count) {
    if (!cached) cached = scratch;
    apply_gelu(cached, count);
}
