#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "client/opening/opening_pass.hpp"
#include "common/os/clock.hpp"
#include "common/plan/labels.hpp"

namespace stoker {

// Keeps the lists that choose a stream's samples within their share of `memory`. Long loops call it
// often, so it also lets them be interrupted.
class ListRoom {
 public:
  explicit ListRoom(const Surveyed& stream);

  // For a list that stays until the samples are chosen.
  void hold(std::uint64_t bytes);
  // A SpecError unless so many more fit.
  void require(std::uint64_t bytes);
  // The same, with `labels` too. They are `dataset`'s "groups" or "classes".
  void require(std::uint64_t bytes, const LabelTable& labels, const std::string& dataset,
               const char* noun);

  // An opening pass that leaves the lists their room.
  void make_pass(const std::vector<FieldPlan>& fields, const RowSet& rows,
                 const std::function<void(const Batch&)>& consume, bool is_tiled = false);

 private:
  const Surveyed& stream_;
  std::uint64_t room_bytes_;
  std::uint64_t held_bytes_ = 0;
  Instant next_look_;
};

}  // namespace stoker
