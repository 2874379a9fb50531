// Crashes with variables worth reading. Built with -O2, so that floating-point ones live in vector registers.
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

struct _object;
typedef _object PyObject;
struct Login { std::string user, password; };

__attribute__((noipa)) double weigh(const std::vector<double> &cells, long index, double scale, float bias,
                                    PyObject *tag, const std::map<std::string, int> &sizes, const Login *login,
                                    const char *api_key, const std::vector<int> &damaged) {
    double value = cells.data()[index] * scale + bias;  // CRASH
    int later = value;
    return later * bias + (long)tag + (long)&sizes + (long)login + (long)api_key + (long)&damaged;
}

extern "C" double enter(PyObject *tag) {
    std::vector<double> cells(1000, 1.5);
    Login login{"bob", std::string("correct-") + "horse-battery"};
    long garbage[] = {16, 1L << 50, 1L << 50};
    std::string key = std::string("zq81") + "Lm0Pw77xYc";
    return weigh(cells, 1L << 42, 0.25, 0.1f, tag, {{"depth", 3}}, &login, key.c_str(), *(std::vector<int> *)garbage);
}

extern "C" __attribute__((optimize("O0"))) void wait_for_input(int rounds) {
    std::vector<int> queue{1, 2};
    char byte;
    write(1, "waiting\n", 8);
    read(0, &byte, 1);
}
