#pragma once

#include "trainer/cuda/map_program.hpp"
#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

// Fills in the program's orders, constants and totals, with as few cells as their order allows.
void write_orders(const MapKernel& kernel, MapProgram& program);

}  // namespace stoker::trainer
