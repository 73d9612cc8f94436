#include "trainer/check/device_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "common/text.hpp"
#include "trainer/check/layer_trial.hpp"
#include "trainer/check/step_trials.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/model/gradient_plan.hpp"

namespace stoker::trainer {
namespace {

class Checker {
 public:
  Checker(Backend& device, const std::function<void()>& between)
      : device_(device), between_(between) {}

  void check(const std::string& name, const std::function<Outcomes(Backend&)>& trial) {
    compare(name, trial(*cpu_), [&] { return trial(device_); });
    ++operations_;
  }

  void check(const Graph& graph, const Node& node, const BatchSizes& sizes,
             const std::vector<bool>& wanted) {
    // The sizes of batch that each trial stands for.
    std::map<std::pair<std::size_t, bool>, std::vector<std::size_t>> trials;
    const bool by_size = LayerTrial::depends_on_batch_size(graph, node);
    for (const auto& [batch, learn] : sizes) {
      const std::size_t few =
          LayerTrial::samples_for(graph, node, by_size ? batch : sizes.rbegin()->first);
      std::vector<std::size_t>& batches = trials[{few, learn}];
      if (by_size || batches.empty()) batches.push_back(by_size ? batch : few);
    }
    for (const auto& [kind, batches] : trials) {
      const auto [few, learn] = kind;
      LayerTrial trial(graph, node, few, learn, learn ? wanted : std::vector<bool>());
      const Outcomes due = trial.run(*cpu_, few);
      for (const std::size_t batch : batches) {
        compare(fmt::format("{}, in batches of {},", trial.name(), format_count(batch)), due,
                [&] { return trial.run(device_, batch); });
      }
    }
    ++operations_;
  }

  std::size_t operations() const { return operations_; }

 private:
  void compare(const std::string& name, const Outcomes& due,
               const std::function<Outcomes()>& run_on_device) {
    std::optional<std::string> difference;
    try {
      difference = first_difference(due, run_on_device());
    } catch (const DeviceFull&) {
      throw;
    } catch (const Error& error) {
      throw UnsoundDevice(fmt::format("{} fails on {}: {}", name, device_.name(), error.what()));
    }
    if (difference) {
      throw UnsoundDevice(
          fmt::format("{} is wrong on {}: {}. Update NVIDIA's driver, cuDNN and cuBLAS.", name,
                      device_.name(), *difference));
    }
    between_();
  }

  std::unique_ptr<Backend> cpu_ = open_cpu_backend();
  Backend& device_;
  const std::function<void()>& between_;
  std::size_t operations_ = 0;
};

}  // namespace

DeviceCheck check_device(Backend& device, const Graph& graph, const Objective& objective,
                         const BatchSizes& sizes, const std::function<void()>& between) {
  const Instant start = Clock::now();
  Checker checker(device, between);
  checker.check("the upload of a batch", try_uploads);

  std::vector<std::vector<bool>> wanted(graph.nodes.size());
  for (const auto& step : plan_gradients(graph, 1).steps) wanted[step.node] = step.wanted();
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    checker.check(graph, graph.nodes[i], sizes, wanted[i]);
  }

  checker.check("the scoring of a batch", [&](Backend& backend) {
    return try_scores(backend, graph, objective, sizes.rbegin()->first);
  });
  if (std::ranges::count(sizes, true, &BatchSizes::key_type::second) > 0) {
    checker.check("the optimizer's update", [&](Backend& backend) {
      return try_optimizer(backend, graph, objective.optimizer);
    });
  }
  return {checker.operations(), Clock::now() - start};
}

}  // namespace stoker::trainer
