// What the tasks that oneDNN does have in common.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "trainer/graph/operation.hpp"

namespace stoker::trainer {

using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& dnnl_engine();

template <typename... Extents>
Dims dims(Extents... extents) {
  return {static_cast<dnnl::memory::dim>(extents)...};
}

inline dnnl::memory::data_type dnnl_type(Element element) {
  return element == Element::kBfloat16 ? dnnl::memory::data_type::bf16
                                       : dnnl::memory::data_type::f32;
}

inline dnnl::memory view(const Layout& of, void* values) {
  return {of, dnnl_engine(), values};
}

void execute(const dnnl::primitive& primitive,
             const std::unordered_map<int, dnnl::memory>& arguments);

// A window in oneDNN's terms. Data stays channels-last, so a batch is read straight from the ring
// and nothing is reordered between layers.
struct Geometry {
  Geometry(std::size_t samples, const Window& window, std::size_t channels,
           std::size_t output_channels, Element element);

  Layout input;
  Layout output;
  Dims size;
  Dims strides;
  Dims gaps;
  Dims before;
  Dims after;
};

}  // namespace stoker::trainer
