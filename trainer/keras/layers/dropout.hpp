#pragma once

#include <optional>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

// A rate and a "seed", which recurrent layers have too.
class DropoutOptions {
 public:
  DropoutOptions(LayerOptions& options, std::string_view rate_key)
      : DropoutOptions(options, options.fraction(rate_key, 0)) {}
  DropoutOptions(LayerOptions& options, double rate);

  double rate() const { return rate_; }
  bool is_idle(const LayerCall& call) const { return rate_ == 0 || !call.is_training; }
  ops::RandomKey next_key(const LayerCall& call) const { return call.trace.random_key(seed_); }

  // `mask` is the shape of the draws, which broadcasts. A run's draws depend on the order of these
  // calls, so checkpoints do too.
  Tensor apply(const LayerCall& call, Tensor x, const Shape& mask) const;

 private:
  double rate_;
  std::optional<std::uint64_t> seed_;
};

}  // namespace stoker::trainer
