#include "cli/table.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"

namespace stoker {

void print_table(const std::vector<TableRow>& rows) {
  std::vector<std::size_t> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on, as an error does.
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], display_width(printable(row[column])));
    }
  }
  for (const TableRow& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line.append("  ").append(cell);
      if (column + 1 < row.size()) line.append(widths[column] - display_width(cell), ' ');
    }
    fmt::print("{}\n", line);
  }
}

}  // namespace stoker
