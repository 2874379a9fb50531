// Stands in for a GPU runtime that has gained a field since version 11.
struct Device {
    void *uuid;
    int *max_threads;
};

extern "C" Device *current_device() {
    static int max_threads = 1024;
    static Device device;
    device.max_threads = &max_threads;
    return &device;
}
