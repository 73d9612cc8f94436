// The side of a worker that Python hosts: its slot, its claims and its buffers.
#pragma once

#include <nanobind/nanobind.h>

namespace stoker {

void define_forked_worker(nanobind::module_& module);

}  // namespace stoker
