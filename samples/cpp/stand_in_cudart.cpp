// Stands in for a GPU runtime whose next major version moved a field.
struct Device {
#if VERSION >= 12
    void *uuid;
#endif
    int *max_threads;
};

extern "C" Device *current_device() {
    static int max_threads = 1024;
    static Device device;
    device.max_threads = &max_threads;
    return &device;
}
