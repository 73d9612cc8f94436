// What differs between oneDNN 2 and 3. Version 2 describes an operation and then picks a primitive
// for it; version 3 does both in one constructor.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace stoker::trainer {

#if DNNL_VERSION_MAJOR >= 3

using PoolingForward = dnnl::pooling_forward;
using PoolingBackward = dnnl::pooling_backward;

template <typename Primitive, typename... Arguments>
auto plan_forward(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                  const Arguments&... arguments) {
  return typename Primitive::primitive_desc(engine, arguments..., attributes);
}

template <typename Primitive, typename Forward, typename... Arguments>
auto plan_backward(const dnnl::engine& engine, const Forward& forward,
                   const Arguments&... arguments) {
  return typename Primitive::primitive_desc(engine, arguments..., forward);
}

inline void append_relu(dnnl::post_ops& operations) {
  operations.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
}

#else

using PoolingForward = dnnl::pooling_v2_forward;
using PoolingBackward = dnnl::pooling_v2_backward;

template <typename Primitive, typename... Arguments>
auto plan_forward(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                  const Arguments&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            engine);
}

template <typename Primitive, typename Forward, typename... Arguments>
auto plan_backward(const dnnl::engine& engine, const Forward& forward,
                   const Arguments&... arguments) {
  return
      typename Primitive::primitive_desc(typename Primitive::desc(arguments...), engine, forward);
}

inline void append_relu(dnnl::post_ops& operations) {
  operations.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
}

#endif

}  // namespace stoker::trainer
