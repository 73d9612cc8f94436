#pragma once

#include <optional>
#include <string>

#include "trainer/results/history.hpp"

namespace stoker::trainer {

// An SVG picture of a history of one epoch or more: the loss, and below it every other score.
// `kept_epoch`, from 1, is marked as the one whose weights were saved.
std::string loss_curve_svg(const History& history, const EpochSchedule& validated,
                           std::optional<std::size_t> kept_epoch);

}  // namespace stoker::trainer
