// A page of a stream's first samples, as SVG.
#pragma once

#include <filesystem>
#include <memory>

#include "client/link/daemon_link.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// Refuses a name that could be anything but a picture's.
void check_preview_path(const std::filesystem::path& path);

// Returns how many samples it shows.
std::size_t write_preview(const std::shared_ptr<DaemonLink>& daemon, StreamSpec spec,
                          const std::filesystem::path& path);

}  // namespace stoker
