#include "trainer/model/exchanges.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "trainer/model/step_arrays.hpp"

namespace stoker::trainer {
namespace {

Buffer floats_in(StepArray array, std::size_t first, std::size_t end) {
  return {Element::kFloat32, (end - first) * sizeof(float), word_of(array, first)};
}

// By the offset of its first float. They are filled from the last weight, as the gradients come.
std::map<std::size_t, Exchange> buckets_of(const Parameters& parameters) {
  std::map<std::size_t, Exchange> buckets;
  std::size_t end = parameters.trainable_floats;
  for (const auto& weight : std::views::reverse(parameters.weights)) {
    if (!weight.trainable || (weight.offset > 0 && end - weight.offset < kBucketFloats)) continue;
    buckets[weight.offset] = {0, floats_in(kGradientArray, weight.offset, end), false};
    end = weight.offset;
  }
  return buckets;
}

void note_last_uses(const Plan& plan, std::map<std::size_t, Exchange>& buckets) {
  for (std::size_t number = 0; number < plan.steps.size(); ++number) {
    for (const Array& array : plan.steps[number].arrays) {
      const auto& slot = plan.buffers[array.buffer].slot;
      if (!slot || slot->array != kGradientArray) continue;
      std::prev(buckets.upper_bound(slot->offset / sizeof(float)))->second.after_steps = number + 1;
    }
  }
}

}  // namespace

std::vector<Exchange> plan_exchanges(const Plan& plan, const Parameters& parameters,
                                     const StepForm& form, const StepGraphs& step,
                                     std::size_t ranks) {
  if (!form.share.is_shared()) return {};
  std::vector<Exchange> exchanges;
  for (std::size_t number = 0; number < plan.steps.size(); ++number) {
    if (!plan.steps[number].is_summed) continue;
    exchanges.push_back({number + 1, plan.buffers[plan.steps[number].arrays.back().buffer], true});
  }
  if (form.purpose == Purpose::kLearn) {
    std::map<std::size_t, Exchange> buckets = buckets_of(parameters);
    note_last_uses(plan, buckets);
    // Ranks with unequal shares have different plans, and would find different orders.
    const bool are_plans_alike = form.share.all_samples % ranks == 0;
    for (auto& [offset, bucket] : buckets) {
      if (!are_plans_alike) bucket.after_steps = plan.steps.size();
      exchanges.push_back(bucket);
    }
  }
  exchanges.push_back(
      {plan.steps.size(), floats_in(kResultArray, step.checks.size(), step.result_floats), true});
  std::ranges::stable_sort(exchanges, {}, &Exchange::after_steps);
  return exchanges;
}

}  // namespace stoker::trainer
