#include "trainer/keras/optimizer_state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "trainer/keras/weight_file.hpp"

namespace stoker::trainer {
namespace {

// Keras numbers them: the step, the learning rate unless it has a schedule, and then the slots.
std::string variable_path(std::size_t number) {
  return fmt::format("optimizer/vars/{}", number);
}

std::size_t first_slot_number(const OptimizerSettings& settings) {
  return settings.schedule ? 1 : 2;
}

struct SlotVariable {
  std::string path;
  std::string slot;
  const Weight* weight;
};

// Each slot for each trainable weight. But Adam's two moments alternate.
std::vector<SlotVariable> slot_variables(const BuiltModel& model,
                                         const OptimizerSettings& settings) {
  std::vector<SlotVariable> variables;
  const std::vector<std::string> slots = settings.slots();
  for (std::span<const std::string> rest = slots; !rest.empty();) {
    const auto together = rest.first(settings.is_adam() && rest.size() == slots.size() ? 2 : 1);
    for (const std::size_t index : model.saved_order) {
      const Weight& weight = model.parameters().weights[index];
      if (!weight.trainable) continue;
      for (const std::string& slot : together) {
        variables.push_back(
            {variable_path(first_slot_number(settings) + variables.size()), slot, &weight});
      }
    }
    rest = rest.subspan(together.size());
  }
  return variables;
}

}  // namespace

void write_optimizer_state(Hdf5File& file, const BuiltModel& model,
                           const OptimizerSettings& settings, const LearnedState& state) {
  file.write_integer(variable_path(0), static_cast<std::int64_t>(state.iterations));
  if (!settings.schedule) {
    file.write(variable_path(1), {}, std::array{static_cast<float>(settings.learning_rate)});
  }
  for (const auto& [path, slot, weight] : slot_variables(model, settings)) {
    file.write(path, weight->shape, weight->part_of(state.slots.at(slot)));
  }
}

bool read_optimizer_state(const Hdf5File& file, const BuiltModel& model,
                          const OptimizerSettings& settings, const std::string& origin,
                          LearnedState& state) {
  const std::int64_t steps = file.shape(variable_path(0)) ? file.read_integer(variable_path(0)) : 0;
  if (steps <= 0) return true;
  const std::vector<SlotVariable> variables = slot_variables(model, settings);
  const std::string beyond = variable_path(first_slot_number(settings) + variables.size());
  // Some releases give SGD slots that it doesn't use.
  if (!variables.empty() && file.shape(beyond)) return false;
  const auto fits = [&](const SlotVariable& variable) {
    return file.shape(variable.path) == variable.weight->shape;
  };
  if (!std::ranges::all_of(variables, fits)) return false;
  for (const auto& [path, slot, weight] : variables) {
    state.slots[slot].resize(model.parameters().weight_floats);
    read_weight(file, path, *weight, origin, state.slots[slot]);
  }
  state.iterations = static_cast<std::uint64_t>(steps);
  return true;
}

}  // namespace stoker::trainer
