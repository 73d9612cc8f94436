// `rows` from Python, which crosses as arrays and never as JSON.
#pragma once

#include <nanobind/nanobind.h>

namespace stoker {

// The class `Rows`, which is a ListedRows.
void define_row_list(nanobind::module_& module);

}  // namespace stoker
