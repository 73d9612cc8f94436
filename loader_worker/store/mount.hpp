#pragma once

#include <cstdint>
#include <string>

namespace stoker {

// Whatever is not known to be a disk of this machine is distant.
enum class Mount : std::uint8_t { kLocal, kFuse, kNfs, kOtherDistant };

// This may ask the server.
Mount mount_of(const std::string& path);

}  // namespace stoker
