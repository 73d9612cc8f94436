#include "trainer/cpu/dnnl_calls.hpp"

#include <span>

namespace stoker::trainer {

const dnnl::engine& dnnl_engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

void execute(const dnnl::primitive& primitive,
             const std::unordered_map<int, dnnl::memory>& arguments) {
  static dnnl::stream stream(dnnl_engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

Geometry::Geometry(std::size_t samples, const Window& window, std::size_t channels,
                   std::size_t output_channels, Element element) {
  const bool is_flat = window.axes[0].is_idle();
  Dims inputs = dims(samples, channels);
  Dims outputs = dims(samples, output_channels);
  for (const WindowAxis& axis : std::span(window.axes).subspan(is_flat ? 1 : 0)) {
    const auto add = [](Dims& to, std::size_t extent) { to.push_back(dims(extent).front()); };
    add(inputs, axis.input);
    add(outputs, axis.output);
    add(size, axis.size);
    add(strides, axis.stride);
    add(gaps, axis.dilation - 1);
    add(before, axis.pad_before);
    add(after, axis.pad_after());
  }
  input = {inputs, dnnl_type(element), is_flat ? Tag::nhwc : Tag::ndhwc};
  output = {outputs, dnnl_type(element), is_flat ? Tag::nhwc : Tag::ndhwc};
}

}  // namespace stoker::trainer
