// A table that can be read after it is closed.
namespace {
struct Table {
    int* cells = new int[10]();
    __attribute__((noinline)) ~Table() { delete[] cells; }
};
Table* table = new Table;
int* first_row = table->cells;
}  // namespace

extern "C" void close_table() { delete table; }
extern "C" int read_table() { return first_row[2]; }
