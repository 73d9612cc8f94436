#include "loader_worker/findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "common/protocol/findings.hpp"
#include "loader_worker/codec/filters.hpp"
#include "loader_worker/format/hdf5/library.hpp"
#include "loader_worker/store/uring_reader.hpp"

namespace stoker {
namespace {

Finding uring_finding() {
  const int code = UringReader::obstacle();
  if (code == 0) return {"io_uring", "works"};
  return {"io_uring", fmt::format("unavailable ({})", std::strerror(code)),
          code == EPERM ? "Reads from disk take more workers without it. It is forbidden by "
                          "kernel.io_uring_disabled or a container's seccomp profile."
                        : "Reads from disk take more workers without it. It needs Linux 5.6."};
}

Finding filter_finding() {
  std::vector<std::string> names;
  for (const std::uint32_t id :
       {kDeflateFilter, kShuffleFilter, kFletcher32Filter, kLzfFilter, kLz4Filter, kZstdFilter,
        kBzip2Filter, kBloscFilter, kBlosc2Filter, kBitshuffleFilter}) {
    if (const char* name = name_of_filter(id)) names.emplace_back(name);
  }
  for (const std::string& name : hdf5_own_filters()) names.push_back(name);
  const char* plugins = std::getenv("HDF5_PLUGIN_PATH");
  return {"filters",
          fmt::format("{}; others need a plug-in {}", fmt::join(names, ", "),
                      plugins != nullptr ? std::string("in ") + plugins : "on HDF5_PLUGIN_PATH")};
}

}  // namespace

void send_worker_findings() {
  send_finding(uring_finding());
  const auto [major, minor, release] = hdf5_version();
  send_finding({"libhdf5", fmt::format("{}.{}.{}", major, minor, release),
                major >= 2 ? ""
                           : "It can't open the newest files. Install the wheel, or build without "
                             "STOKER_SYSTEM_LIBRARIES."});
  send_finding(filter_finding());
}

}  // namespace stoker
