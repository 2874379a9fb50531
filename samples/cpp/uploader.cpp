// Destroying a std::thread that is still running ends the process.
#include <unistd.h>

#include <thread>

namespace uploader {

struct Queue {
    std::thread worker;
} queue;

}  // namespace uploader

extern "C" void start_uploads() { uploader::queue.worker = std::thread(pause); }
