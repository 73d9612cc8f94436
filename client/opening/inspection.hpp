#pragma once

#include <memory>

#include "client/link/daemon_link.hpp"
#include "client/link/stream_options.hpp"
#include "common/plan/plan.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// The report of `stoker inspect --json`: the datasets of `spec.files`, and the plan that a stream
// of `spec` would get, or why it would get none. Without `fields`, also "keys" that open the files.
Json inspect_files(const std::shared_ptr<DaemonLink>& daemon, const StreamSpec& spec,
                   const StreamOptions& options = {});

// A stream of those "keys", which keeps the order and the resources that `given` has.
StreamSpec with_found_keys(const StreamSpec& given, const Json& keys);

// A plan as reports show it.
Json plan_report(const Plan& plan);

}  // namespace stoker
