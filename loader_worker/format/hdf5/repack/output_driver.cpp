#include "loader_worker/format/hdf5/repack/output_driver.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/os/file_io.hpp"
#include "common/protocol/repack_documents.hpp"
#include "loader_worker/format/hdf5/driver.hpp"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

namespace stoker {
namespace {

// libhdf5's callbacks carry no context of ours.
struct OutputState {
  int descriptor = -1;
  std::string path;
  Pulse* pulse = nullptr;
  haddr_t end_of_addresses = 0;
  haddr_t end_of_file = 0;
  int failure = 0;
} driven;

herr_t note(int code) {
  if (driven.failure == 0) driven.failure = code;
  return 0;
}

herr_t resize(haddr_t bytes) {
  driven.end_of_file = bytes;
  return note(ftruncate(driven.descriptor, static_cast<off_t>(bytes)) == 0 ? 0 : errno);
}

H5FD_class_t output_driver_class() {
  H5FD_class_t type{};
#if H5_VERSION_GE(1, 13, 2)
  type.version = H5FD_CLASS_VERSION;
  type.value = 511;  // from the range that is kept for private drivers
#endif
  type.name = "stoker-output";
  type.maxaddr = (haddr_t{1} << 63) - 1;
  type.fc_degree = H5F_CLOSE_SEMI;  // closing fails, where it would otherwise be put off
  type.open = [](const char*, unsigned, hid_t, haddr_t) { return new (std::nothrow) H5FD_t{}; };
  type.close = [](H5FD_t* file) {
    delete file;
    return 0;
  };
  type.query = [](const H5FD_t*, unsigned long* flags) {
    *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA;
    return 0;
  };
  type.get_eoa = [](const H5FD_t*, H5FD_mem_t) { return driven.end_of_addresses; };
  type.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t address) {
    driven.end_of_addresses = address;
    return 0;
  };
  type.get_eof = [](const H5FD_t*, H5FD_mem_t) { return driven.end_of_file; };
  type.read = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t address, std::size_t size, void* buffer) {
    driven.pulse->step(size);
    return note(read_at(driven.descriptor, address, {static_cast<std::byte*>(buffer), size}));
  };
  type.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t address, std::size_t size,
                  const void* buffer) {
    driven.pulse->step(size);
    driven.end_of_file = std::max<haddr_t>(driven.end_of_file, address + size);
    return note(
        write_at(driven.descriptor, address, {static_cast<const std::byte*>(buffer), size}));
  };
  type.truncate = [](H5FD_t*, hid_t, hbool_t) { return resize(driven.end_of_addresses); };
  const H5FD_mem_t free_lists[] = H5FD_FLMAP_DICHOTOMY;
  std::ranges::copy(free_lists, type.fl_map);
  return type;
}

}  // namespace

Handle start_output(int descriptor, const std::string& path, Pulse& pulse) {
  driven = {descriptor, path, &pulse};
  resize(0);  // a worker before us may have begun
  rethrow_output_failure();

  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  const H5FD_class_t type = output_driver_class();
  require(H5Pset_driver(access.get(), H5FDregister(&type), nullptr) >= 0,
          "libhdf5 takes our driver");
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  H5Pget_mdc_config(file_access_settings(), &cache);
  H5Pset_mdc_config(access.get(), &cache);
  // The oldest format that holds attributes of any size.
  H5Pset_libver_bounds(access.get(), H5F_LIBVER_V18, H5F_LIBVER_LATEST);
  return access;
}

void rethrow_output_failure() {
  if (driven.failure != 0) throw_output_failure(driven.path, driven.failure);
}

}  // namespace stoker
