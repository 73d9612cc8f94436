#pragma once

#include <string>
#include <vector>

namespace stoker {

using TableRow = std::vector<std::string>;

// Prints aligned columns, indented by two.
void print_table(const std::vector<TableRow>& rows);

}  // namespace stoker
