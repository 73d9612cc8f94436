#include "loader_worker/format/hdf5/driver.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <exception>
#include <filesystem>
#include <memory>

#include "common/arithmetic.hpp"
#include "loader_worker/format/hdf5/handle.hpp"
#include "loader_worker/format/hdf5/lent_filters.hpp"
#include "loader_worker/format/hdf5/tree_nodes.hpp"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

namespace stoker {
namespace {

// libhdf5 takes this for a descriptor, by which it sees where a symbolic link leads.
struct FileHandle {
  int descriptor;
  DataFile* file;
  bool is_walked = false;
  std::vector<Extent> places_in_turn;
};

struct OpenFile : H5FD_t {
  explicit OpenFile(DataFile opened) : H5FD_t{}, file(std::move(opened)) {}

  DataFile file;
  FileHandle handle{file.raw().descriptor(), &file};
  haddr_t end_of_addresses = 0;
};

// libhdf5's callbacks carry no context of ours.
struct DriverState {
  Pulse* pulse = nullptr;
  hid_t access = H5I_INVALID_HID;
  std::exception_ptr failure;
  void* marker = nullptr;
  std::optional<ChunkLocation> located;
  OpenDataFile open_linked;
  ExpectDataFiles expect_linked;
  const DataFile* named_file = nullptr;  // while it is being opened
  bool has_looked_beyond = false;
} driver;

// No chunk that we index is larger. The marker is this much address space, so that a libhdf5 that
// reads elsewhere and copies into it is merely found out.
constexpr std::size_t kMarkerBytes = 4 * kGiB;

OpenFile& ours(H5FD_t* file) {
  return *static_cast<OpenFile*>(file);
}

const OpenFile& ours(const H5FD_t* file) {
  return *static_cast<const OpenFile*>(file);
}

H5FD_t* open_file(const char* path, unsigned /*flags*/, hid_t /*access*/, haddr_t /*most*/) {
  driver.has_looked_beyond |= driver.named_file == nullptr;
  try {
    if (driver.named_file != nullptr) return new OpenFile(*driver.named_file);
    return new OpenFile(open_linked_file(path));
  } catch (const std::exception&) {
    // libhdf5 tries several places for a linked file, so a missing one is no failure yet.
    if (!driver.failure && stamp_of(path)) driver.failure = std::current_exception();
    return nullptr;
  }
}

void expect_next_places(const FileHandle& handle, std::uint64_t address) {
  constexpr std::uint64_t kMostBytesAhead = 1 * kMiB;
  const std::vector<Extent>& places = handle.places_in_turn;
  auto next = std::ranges::lower_bound(places, address, {}, &Extent::offset);
  if (next == places.end() || next->offset != address) return;
  const auto end = next + std::min<std::ptrdiff_t>(places.end() - next, kMostExpected);
  for (std::uint64_t bytes = 0; next != end && (bytes += next->bytes) <= kMostBytesAhead; ++next)
    handle.file->expect(next->offset, next->bytes);
}

herr_t read_file(H5FD_t* handle, H5FD_mem_t type, hid_t /*transfer*/, haddr_t address,
                 std::size_t size, void* buffer) {
  if (buffer == driver.marker) {
    driver.located = {address, size};
    return 0;
  }
  try {
    DataFile& file = ours(handle).file;
    const std::span bytes(static_cast<std::byte*>(buffer), size);
    expect_next_places(ours(handle).handle, address);
    file.read(address, bytes);
    file.require_unchanged();
    if (type == H5FD_MEM_DRAW || !ours(handle).handle.is_walked) return 0;
    for (const Extent& child : children_of_tree_node(bytes))
      file.expect(handle->base_addr + child.offset, child.bytes);
    return 0;
  } catch (const std::exception&) {
    if (!driver.failure) driver.failure = std::current_exception();
    return -1;
  }
}

H5FD_class_t driver_class() {
  H5FD_class_t type{};
#if H5_VERSION_GE(1, 13, 2)
  type.version = H5FD_CLASS_VERSION;
  type.value = 510;  // from the range that is kept for private drivers
#endif
  type.name = "stoker";
  type.maxaddr = (haddr_t{1} << 63) - 1;
  type.fc_degree = H5F_CLOSE_WEAK;
  type.open = open_file;
  type.read = read_file;
  type.close = [](H5FD_t* file) {
    delete &ours(file);
    return 0;
  };
  type.cmp = [](const H5FD_t* first, const H5FD_t* second) {
    const std::uint64_t left = ours(first).file.raw().identity();
    const std::uint64_t right = ours(second).file.raw().identity();
    return left < right ? -1 : static_cast<int>(left > right);
  };
  type.query = [](const H5FD_t* file, unsigned long* flags) {
    *flags = H5FD_FEAT_DATA_SIEVE;
    // With this libhdf5 asks whether the path is a link, which may be a round trip.
    if (file == nullptr || ours(file).file.raw().is_named_by_link())
      *flags |= H5FD_FEAT_POSIX_COMPAT_HANDLE;
    return 0;
  };
  type.get_eoa = [](const H5FD_t* file, H5FD_mem_t) { return ours(file).end_of_addresses; };
  type.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t address) {
    ours(file).end_of_addresses = address;
    return 0;
  };
  type.get_eof = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t { return ours(file).file.bytes(); };
  type.get_handle = [](H5FD_t* file, hid_t, void** handle) {
    *handle = &ours(file).handle;
    return 0;
  };
  // Readers take no lock, but libhdf5 heeds a writer's flag only if the driver claims to.
  type.lock = [](H5FD_t*, hbool_t) { return 0; };
  type.unlock = [](H5FD_t*) { return 0; };
  type.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, std::size_t, const void*) { return -1; };
  return type;
}

// In memory, cached metadata takes up to ten times the size that libhdf5 counts.
void limit_metadata_cache(hid_t access) {
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  H5Pget_mdc_config(access, &cache);
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = 256 * kKiB;
  // It still grows for one large entry, such as the names of a group with 100,000 members.
  cache.max_size = 64 * kMiB;
  cache.incr_mode = H5C_incr__off;
  cache.decr_mode = H5C_decr__off;
  cache.flash_incr_mode = H5C_flash_incr__add_space;
  cache.flash_multiple = 2;
  H5Pset_mdc_config(access, &cache);
}

FileHandle& handle_holding(hid_t object) {
  const Handle file(H5Iget_file_id(object));
  void* handle = nullptr;
  require(H5Fget_vfd_handle(file.get(), driver.access, &handle) >= 0,
          "every file is opened by our driver");
  return *static_cast<FileHandle*>(handle);
}

}  // namespace

void start_hdf5(Pulse& pulse) {
  if (driver.pulse != nullptr) return;
  driver.pulse = &pulse;
  // External storage lies beside its file. Not set for each dataset: libhdf5 would then fail to
  // open one again as a virtual dataset's source, and give fill values in its place.
  setenv("HDF5_EXTFILE_PREFIX", "${ORIGIN}", /*overwrite=*/0);
  H5dont_atexit();
  note_hdf5_failures();
  lend_filters_to_hdf5();
  const H5FD_class_t type = driver_class();
  driver.access = H5Pcreate(H5P_FILE_ACCESS);
  require(H5Pset_driver(driver.access, H5FDregister(&type), nullptr) >= 0,
          "libhdf5 takes our driver");
  limit_metadata_cache(driver.access);
  // Readers ask for each chunk once, and whole.
  H5Pset_cache(driver.access, 0, 1, 0, 1);
  driver.marker = mmap(nullptr, kMarkerBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (driver.marker == MAP_FAILED) {  // under a limit on address space
    static std::byte small_marker{};
    driver.marker = &small_marker;
  }
}

hid_t file_access_settings() {
  return driver.access;
}

void open_linked_files_by(OpenDataFile open, ExpectDataFiles expect) {
  driver.open_linked = std::move(open);
  driver.expect_linked = std::move(expect);
}

DataFile open_linked_file(const std::string& path) {
  return driver.open_linked ? driver.open_linked(path) : DataFile(path, *driver.pulse);
}

void expect_linked_files(std::vector<std::string> names, const std::string& referrer) {
  // Of all the places where libhdf5 looks, this is the usual one.
  for (std::string& name : names) name = std::filesystem::path(referrer).parent_path() / name;
  if (driver.expect_linked && !names.empty()) driver.expect_linked(names);
}

hid_t open_named_file(const DataFile& file) {
  driver.named_file = &file;
  const hid_t opened = H5Fopen(file.path().c_str(), H5F_ACC_RDONLY, driver.access);
  driver.named_file = nullptr;
  return opened;
}

bool has_looked_beyond_named_files() {
  return driver.has_looked_beyond;
}

DataFile& file_holding(hid_t object) {
  return *handle_holding(object).file;
}

void expect_walks_in(hid_t object) {
  handle_holding(object).is_walked = true;
}

void expect_in_turn(hid_t object, std::vector<Extent> places) {
  handle_holding(object).places_in_turn = std::move(places);
}

void rethrow_driver_failure() {
  if (driver.failure) std::rethrow_exception(std::exchange(driver.failure, nullptr));
}

std::exception_ptr exchange_driver_failure(std::exception_ptr failure) {
  return std::exchange(driver.failure, std::move(failure));
}

std::optional<ChunkLocation> locate_chunk(hid_t dataset, const Coordinates& origin) {
  static_assert(sizeof(hsize_t) == sizeof origin[0]);
  const auto* place = reinterpret_cast<const hsize_t*>(origin.data());
  const Hdf5Calls forgiven;  // to libhdf5, a chunk that was never written is a failure
  driver.located.reset();
  std::uint32_t skipped = 0;
#if H5_VERSION_GE(2, 0, 0)
  std::size_t room = kMarkerBytes;
  const herr_t status = H5Dread_chunk2(dataset, H5P_DEFAULT, place, &skipped, driver.marker, &room);
#else
  const herr_t status = H5Dread_chunk(dataset, H5P_DEFAULT, place, &skipped, driver.marker);
#endif
  rethrow_driver_failure();
  if (status < 0 || !driver.located) return std::nullopt;
  driver.located->skipped_filters = skipped;
  return driver.located;
}

}  // namespace stoker
