#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "client/link/daemon_link.hpp"
#include "client/link/stream_options.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// Whether any of those paths and globs leads to `output`. A worker looks, with the cores and the
// deadlines of `spec`, since their disk may hang.
bool is_among_sources(const std::filesystem::path& output,
                      const std::vector<std::filesystem::path>& sources,
                      std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec,
                      StreamOptions options);

// Whether `spec` reads `output`, perhaps through an external link or a virtual dataset. A stream
// that can't be opened reads nothing.
bool is_read_by(const std::filesystem::path& output, const StreamSpec& spec,
                std::shared_ptr<DaemonLink> daemon, StreamOptions options);

}  // namespace stoker
