#include <vector>

namespace tables {

std::vector<int> widths = {8, 8, 20};
std::vector<char> cells;

}  // namespace tables

extern "C" int column_width(int index) { return tables::widths.at(index); }
extern "C" void reserve_cells(long count) { tables::cells.reserve(count); }
