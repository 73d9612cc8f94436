#include "trainer/cuda/map_orders.hpp"

#include <algorithm>
#include <set>

namespace stoker::trainer {
namespace {

static_assert(MapProgram::kMostAxes >= MapKernel::kMostAxes &&
              MapProgram::kMostOperands >= MapKernel::kMostOperands &&
              MapProgram::kMostConstants >= MapKernel::kMostInstructions &&
              MapProgram::kMostOrders <= MapProgram::kFirstConstant);

// An order whose values have no places yet. A value's name is the number of its instruction.
struct Draft {
  MapProgram::Order order;
  std::vector<std::size_t> reads;
  std::optional<std::size_t> leaves;  // as the latest
  bool defines_it = false;
};

class OrderWriter {
 public:
  OrderWriter(const MapKernel& kernel, MapProgram& program)
      : kernel_(kernel),
        program_(program),
        places_(kernel.instructions.size(), MapProgram::kLatest),
        last_fetches_(kernel.instructions.size()) {}

  void write() {
    draft_orders();
    find_last_fetches();
    program_.cell_count = program_.total_count;
    for (std::size_t number = 0; number < drafts_.size(); ++number) finish(number);
  }

 private:
  using Action = MapProgram::Action;

  // An output may lie over an input, so nothing is stored before the last load.
  void draft_orders() {
    std::size_t last_load = 0;
    for (std::size_t value = 0; value < kernel_.instructions.size(); ++value) {
      if (kernel_.instructions[value].function == Function::kLoad) last_load = value;
    }
    for (std::size_t value = 0; value < kernel_.instructions.size(); ++value) {
      draft_instruction(value);
      for (const MapKernel::Output& output : kernel_.outputs) {
        const std::size_t earliest = output.fold == Fold::kNone ? last_load : 0;
        if (std::max<std::size_t>(output.instruction, earliest) == value) draft_output(output);
      }
    }
  }

  void draft_instruction(std::size_t value) {
    const auto& [function, arguments, as_integer, constant] = kernel_.instructions[value];
    if (function == Function::kConstant) {
      program_.constants[value] = constant;
      places_[value] = static_cast<std::uint8_t>(MapProgram::kFirstConstant + value);
      return;
    }
    Action action = function == Function::kIndex ? Action::kIndex : Action::kCompute;
    if (function == Function::kLoad) action = as_integer ? Action::kLoadInteger : Action::kLoad;
    drafts_.push_back({{action, function, arguments[0], {}, MapProgram::kLatest},
                       {arguments, arguments + arity_of(function)},
                       value,
                       true});
  }

  void draft_output(const MapKernel::Output& output) {
    if (output.fold == Fold::kNone) {
      drafts_.push_back({{Action::kStore, {}, output.operand, {}, MapProgram::kLatest},
                         {output.instruction},
                         output.instruction});
      return;
    }
    const auto cell = static_cast<std::uint8_t>(program_.total_count++);
    program_.totals[cell] = {output.operand, output.fold};
    const Function function = output.fold == Fold::kSum ? Function::kAdd : Function::kMaximum;
    drafts_.push_back({{Action::kCompute, function, 0, {0, cell}, cell}, {output.instruction}});
  }

  bool is_latest_at(std::size_t number, std::size_t value) const {
    return number > 0 && drafts_[number - 1].leaves == value;
  }

  void find_last_fetches() {
    for (std::size_t number = 0; number < drafts_.size(); ++number) {
      for (const std::size_t value : drafts_[number].reads) {
        const bool is_constant = kernel_.instructions[value].function == Function::kConstant;
        if (!is_constant && !is_latest_at(number, value)) last_fetches_[value] = number;
      }
    }
  }

  void finish(std::size_t number) {
    auto [order, reads, leaves, defines_it] = drafts_[number];
    for (std::size_t i = 0; i < reads.size(); ++i) {
      order.sources[i] = is_latest_at(number, reads[i]) ? MapProgram::kLatest : places_[reads[i]];
      if (last_fetches_[reads[i]] == number) free_cells_.insert(places_[reads[i]]);
    }
    if (defines_it && last_fetches_[*leaves]) {
      if (free_cells_.empty()) free_cells_.insert(static_cast<std::uint8_t>(program_.cell_count++));
      order.target = places_[*leaves] = free_cells_.extract(free_cells_.begin()).value();
    }
    program_.orders[program_.order_count++] = order;
  }

  const MapKernel& kernel_;
  MapProgram& program_;
  std::vector<Draft> drafts_;
  std::vector<std::uint8_t> places_;                      // by value
  std::vector<std::optional<std::size_t>> last_fetches_;  // by value, if it needs a cell
  std::set<std::uint8_t> free_cells_;
};

}  // namespace

void write_orders(const MapKernel& kernel, MapProgram& program) {
  OrderWriter(kernel, program).write();
}

}  // namespace stoker::trainer
