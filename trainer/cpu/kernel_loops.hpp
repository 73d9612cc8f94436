// Runs kernels on the OpenMP threads, in vector code chosen at run time.
#pragma once

#include "trainer/device/kernels.hpp"

namespace stoker::trainer {

void run_on_cpu(const Kernel& kernel);
float sum_on_cpu(const SumKernel& kernel);
void sum_columns_on_cpu(const ColumnKernel& kernel, float* firsts, float* seconds);

}  // namespace stoker::trainer
