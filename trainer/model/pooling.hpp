#pragma once

#include "trainer/model/operation.hpp"

namespace stoker::trainer {

// Its one input is images. It ignores the shape's `samples`.
OperationFactory pooling_operation(const PoolingShape& shape);

// The back end's own, or else one made of kernels.
std::unique_ptr<Pooling> make_pooling(Backend& backend, const PoolingShape& shape);

}  // namespace stoker::trainer
