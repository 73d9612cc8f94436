#include "loader_worker/format/hdf5/library.hpp"

#include <hdf5.h>

namespace stoker {

std::array<unsigned, 3> hdf5_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return {major, minor, release};
}

std::vector<std::string> hdf5_own_filters() {
  std::vector<std::string> names;
  for (const auto& [id, name] : {std::pair{H5Z_FILTER_SZIP, "szip"},
                                 {H5Z_FILTER_NBIT, "n-bit"},
                                 {H5Z_FILTER_SCALEOFFSET, "scale-offset"}}) {
    if (H5Zfilter_avail(id) > 0) names.emplace_back(name);
  }
  return names;
}

}  // namespace stoker
