// What differs between oneDNN 2 and 3. Version 2 describes an operation and then picks a primitive
// for it; version 3 does both in one constructor.
#pragma once

#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "common/error.hpp"

namespace stoker::trainer {

// Says, from its name, whether to pass over one of oneDNN's implementations.
using Avoid = std::function<bool(std::string_view)>;

// In version 2, the description that `plan` was made from must still exist.
template <typename Plan>
Plan first_not_avoided(Plan plan, const Avoid& avoid) {
  while (avoid && avoid(plan.impl_info_str())) {
    require(plan.next_impl(), "oneDNN's list ends with its reference implementation");
  }
  return plan;
}

#if DNNL_VERSION_MAJOR >= 3

template <typename Primitive, typename... Arguments>
auto plan_forward(const dnnl::engine& engine, const Avoid& avoid,
                  const dnnl::primitive_attr& attributes, const Arguments&... arguments) {
  return first_not_avoided(typename Primitive::primitive_desc(engine, arguments..., attributes),
                           avoid);
}

template <typename Primitive, typename Forward, typename... Arguments>
auto plan_backward(const dnnl::engine& engine, const Avoid& avoid, const Forward& forward,
                   const Arguments&... arguments) {
  return first_not_avoided(typename Primitive::primitive_desc(engine, arguments..., forward),
                           avoid);
}

inline void append_relu(dnnl::post_ops& operations) {
  operations.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
}

#else

template <typename Primitive, typename... Arguments>
auto plan_forward(const dnnl::engine& engine, const Avoid& avoid,
                  const dnnl::primitive_attr& attributes, const Arguments&... arguments) {
  const typename Primitive::desc description(arguments...);
  return first_not_avoided(typename Primitive::primitive_desc(description, attributes, engine),
                           avoid);
}

template <typename Primitive, typename Forward, typename... Arguments>
auto plan_backward(const dnnl::engine& engine, const Avoid& avoid, const Forward& forward,
                   const Arguments&... arguments) {
  const typename Primitive::desc description(arguments...);
  return first_not_avoided(typename Primitive::primitive_desc(description, engine, forward), avoid);
}

inline void append_relu(dnnl::post_ops& operations) {
  operations.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
}

#endif

}  // namespace stoker::trainer
