// Whether a derived stream's files are those that its parent's `rows` speak of.
#pragma once

#include <memory>

#include "client/link/daemon_link.hpp"
#include "client/link/stream_options.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// Keeps the rows for the same files, however they are spelt or linked, and lets them go for files
// in which they mean nothing. Anything between is a SpecError. Workers look at the files.
void settle_inherited_rows(const std::shared_ptr<DaemonLink>& daemon, StreamSpec& spec,
                           const StreamOptions& options);

}  // namespace stoker
