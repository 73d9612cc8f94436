#pragma once

#include <memory>

#include "client/link/daemon_link.hpp"
#include "client/link/stream_options.hpp"
#include "common/plan/plan.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// The report of `stoker inspect --json`: the datasets of `spec.files`, and the plan that a stream
// of `spec` would get, or why it would get none.
Json inspect_files(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec,
                   StreamOptions options = {});

// A plan as reports show it.
Json plan_report(const Plan& plan);

}  // namespace stoker
