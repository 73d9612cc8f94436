#include "loader_worker/store/mount.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

namespace stoker {

Mount mount_of(const std::string& path) {
  constexpr std::uint32_t kErofsMagic = 0xe0f5e1e2;
  constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::uint32_t kBcachefsMagic = 0xca451a4e;
  constexpr std::uint32_t kExfatMagic = 0x2011bab0;
  constexpr std::uint32_t kNtfsMagic = 0x7366746e;
  struct statfs system{};
  if (statfs(path.c_str(), &system) != 0) return Mount::kOtherDistant;
  switch (static_cast<std::uint32_t>(system.f_type)) {
    case kFuseMagic: return Mount::kFuse;
    case NFS_SUPER_MAGIC: return Mount::kNfs;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
    case kErofsMagic:
    case MSDOS_SUPER_MAGIC:
    case kZfsMagic:
    case kBcachefsMagic:
    case kExfatMagic:
    case kNtfsMagic: return Mount::kLocal;
    default: return Mount::kOtherDistant;
  }
}

}  // namespace stoker
