// Kernels are compiled for widths that are a multiple of 256. For any other, the lookup gives null.
namespace engine {

struct Kernel {
    int width;
    long launches;
    __attribute__((noinline)) long launch() { return ++launches; }
};

class KernelCache {
    Kernel kernels_[4] = {{256, 0}, {512, 0}, {768, 0}, {1024, 0}};

public:
    __attribute__((noinline)) Kernel *find(int width) {
        for (Kernel &kernel : kernels_)
            if (kernel.width == width) return &kernel;
        return nullptr;
    }
    __attribute__((noinline)) long dispatch(int width) { return find(width)->launch(); }
};

KernelCache cache;

}  // namespace engine

extern "C" long run_kernel(int width) { return engine::cache.dispatch(width); }
