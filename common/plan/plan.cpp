#include "common/plan/plan.hpp"

#include <algorithm>

namespace stoker {

std::string_view plan_name(const Plan& plan) {
  if (plan.order == Order::kUnshuffled) return "unshuffled";
  if (plan.order == Order::kPooled) return "pooled";
  return std::ranges::count(plan.fields, Access::kByRow, &FieldPlan::access) > 0
             ? "global, row by row"
             : "global, cached";
}

std::string_view access_name(Access access) {
  if (access == Access::kByRow) return "by row";
  if (access == Access::kGiven) return "in memory";
  return access == Access::kCached ? "cached" : "pooled";
}

}  // namespace stoker
