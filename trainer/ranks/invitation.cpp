#include "trainer/ranks/invitation.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "trainer/files/atomic_file.hpp"

namespace stoker::trainer {
namespace {

constexpr const char* kInvitationFile = "invitation";
constexpr const char* kDistantCallerFile = "distant";

// Empty unless it is a folder of this user's that nobody else can enter.
Descriptor open_private_folder(const std::filesystem::path& path) {
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!folder || fstat(folder.get(), &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return {};
  }
  return folder;
}

// By its descriptor, since whoever can write above it could put another folder under its name.
std::filesystem::path file_within(const Descriptor& folder, const char* name) {
  return fmt::format("/proc/self/fd/{}/{}", folder.get(), name);
}

// NFS remembers that a name was absent, until its folder is opened again.
void look_afresh(const std::filesystem::path& folder) {
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

std::string new_secret() {
  std::random_device random("/dev/urandom");
  std::string secret;
  while (secret.size() < 32) secret += fmt::format("{:08x}", random());
  return secret;
}

Invitation Invitation::with_new_secrets() {
  return {new_secret(), new_secret(), loopback_identity()};
}

MeetingPlace::MeetingPlace(const std::filesystem::path& output, const std::string& launch) {
  std::error_code unknown;
  const std::filesystem::path plain = weakly_canonical(output / "", unknown);
  std::filesystem::path folder = unknown ? output : plain;
  if (!folder.has_filename()) folder = folder.parent_path();
  std::uint64_t key = geteuid();
  for (const char byte : folder.string() + '\n' + launch)
    key = derive_key({key, static_cast<unsigned char>(byte)});
  name_ = fmt::format(".stoker-ranks-{:016x}", key);
  if (const char* told = std::getenv("STOKER_RENDEZVOUS"); told != nullptr && *told != '\0') {
    parents_ = {told};
    return;
  }
  for (parents_ = {folder}; folder.has_relative_path(); parents_.push_back(folder))
    folder = folder.parent_path();
}

MeetingPlace::~MeetingPlace() {
  std::error_code ignored;
  if (!made_.empty()) remove_all(made_, ignored);
}

void MeetingPlace::make_folder() {
  const auto nearest = std::ranges::find_if(parents_, [](const auto& parent) {
    std::error_code absent;
    return is_directory(parent, absent);
  });
  const std::filesystem::path path = (nearest == parents_.end() ? parent() : *nearest) / name_;
  // Of a run that was killed while it met.
  if (std::error_code ignored; open_private_folder(path)) remove_all(path, ignored);
  const int code = mkdir(path.c_str(), S_IRWXU) == 0 ? 0 : errno;
  if (code == 0) {
    made_ = path;
    folder_ = open_private_folder(path);
  }
  if (folder_) return;
  throw Error(fmt::format(
      "the ranks cannot meet in {}: {}. Set STOKER_RENDEZVOUS to a folder that all of them see.",
      path.string(), code != 0 ? std::strerror(code) : "its file system lets others read it"));
}

void MeetingPlace::publish(const Invitation& invitation) {
  if (!folder_) make_folder();
  std::string text =
      fmt::format("{}\n{}\n{}\n", invitation.password, invitation.answer, invitation.loopback);
  for (const auto& [address, port] : invitation.endpoints)
    text += fmt::format("{} {}\n", address, port);
  write_atomically(file_within(folder_, kInvitationFile), text);
}

bool MeetingPlace::has_distant_caller() const {
  look_afresh(file_within(folder_, "."));
  return access(file_within(folder_, kDistantCallerFile).c_str(), F_OK) == 0;
}

std::vector<Invitation> MeetingPlace::read() const {
  std::vector<Invitation> found;
  for (const std::filesystem::path& parent : parents_) {
    look_afresh(parent);
    const Descriptor folder = open_private_folder(parent / name_);
    if (!folder) continue;
    std::ifstream file(file_within(folder, kInvitationFile));
    Invitation invitation;
    file >> invitation.password >> invitation.answer >> invitation.loopback;
    for (Endpoint endpoint; file >> endpoint.address >> endpoint.port;)
      invitation.endpoints.push_back(endpoint);
    if (invitation.endpoints.empty()) continue;
    if (invitation.loopback != loopback_identity())
      std::ofstream(file_within(folder, kDistantCallerFile), std::ios::app).close();
    found.push_back(std::move(invitation));
  }
  return found;
}

}  // namespace stoker::trainer
