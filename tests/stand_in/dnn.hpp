// What the calls that stand in for cuDNN's share. Descriptors are the real library's, which needs
// no GPU for them, and so refuses what it would refuse on one.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "tests/stand_in/numbers.hpp"

namespace stand_in {

void insist_on_success(cudnnStatus_t status);

// How factors are read under that arithmetic.
Format format_of(cudnnDataType_t type, cudnnMathType_t math);

struct Workspace {
  void* start = nullptr;
  std::size_t bytes = 0;
};

// Queues `work`, which fills `result` and spoils `workspace`. Or refuses, if that is the fault.
cudnnStatus_t submit(cudnnHandle_t handle, std::string_view call, Numbers result,
                     Workspace workspace, std::function<void()> work);

}  // namespace stand_in
