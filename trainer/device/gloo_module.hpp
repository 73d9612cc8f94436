// The collectives between CPUs are a module too.
#pragma once

#include "trainer/device/collectives.hpp"
#include "trainer/device/modules.hpp"

// What it exports. The caller owns the result.
extern "C" stoker::trainer::Collectives* stoker_gloo_connect(
    const stoker::trainer::Introduction& ranks);

namespace stoker::trainer {

// Throws an Error that says what is missing.
inline auto load_gloo_module() {
  constexpr Module kGlooModule{
      "gloo.so", "module for ranks on CPUs",
      "Install the package stoker-gloo, or install libgloo-dev and build Stoker again.",
      "Install Gloo, as the package libgloo0."};
  return reinterpret_cast<decltype(&stoker_gloo_connect)>(
      function_of_module(kGlooModule, "stoker_gloo_connect"));
}

}  // namespace stoker::trainer
