#pragma once

#include <cstdint>
#include <string>

namespace stoker {

inline constexpr std::uint32_t kFuseMagic = 0x65735546;  // of statfs; old headers lack it

// Whatever is not known to be a disk of this machine is distant.
enum class Mount : std::uint8_t { kLocal, kFuse, kNfs, kOtherDistant };

// This may ask the server.
Mount mount_of(const std::string& path);

}  // namespace stoker
