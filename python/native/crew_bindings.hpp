// The consumer's side of the workers that run Python.
#pragma once

#include <nanobind/nanobind.h>

namespace stoker {

void define_crew(nanobind::module_& module);

}  // namespace stoker
