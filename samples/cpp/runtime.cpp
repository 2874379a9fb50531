// Runs each operation on a worker thread, and checks its arguments in glog's manner.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>

namespace logging {

struct LogMessageFatal {
    const char *file, *condition;
    int line;
    __attribute__((noinline)) ~LogMessageFatal() {
        std::fprintf(stderr, "F0101 00:00:00.000000 1 %s:%d] Check failed: %s\n", file, line, condition);
        std::abort();
    }
};

}  // namespace logging

#define CHECK(condition) \
    if (!(condition)) logging::LogMessageFatal { "runtime.cpp", #condition, __LINE__ }

namespace runtime {

struct Matmul {
    int rows, columns;
    __attribute__((noinline)) void compute() {
        CHECK(rows > 0);
        CHECK(columns % 8 == 0);
    }
};

void *work(void *operation) {
    static_cast<Matmul *>(operation)->compute();
    return nullptr;
}

}  // namespace runtime

extern "C" void matmul(int rows, int columns) {
    runtime::Matmul operation{rows, columns};
    pthread_t worker;
    pthread_create(&worker, nullptr, runtime::work, &operation);
    pthread_join(worker, nullptr);
}
