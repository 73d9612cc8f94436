#include "cli/user_units.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pwd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/daemons.hpp"
#include "cli/other_programs.hpp"
#include "common/os/file_io.hpp"
#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "common/text.hpp"
#include "unit_texts.hpp"

namespace stoker {
namespace {

constexpr std::string_view kUnitMark =
    R"(# Written by "stoker service install". Change it with "systemctl --user edit".)";
constexpr const char* kWithoutSystemd =
    R"(Run this in a login session of your own, or run "stokerd &" in place of the units.)";
// Longer than the units' TimeoutStopSec.
constexpr Seconds kSystemdPatience{120};

std::vector<std::filesystem::path> unit_files() {
  const auto folder_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr && *value == '/' ? value : "");
  };
  std::filesystem::path folder = folder_in("XDG_CONFIG_HOME");
  if (folder.empty()) folder = folder_in("HOME") / ".config";
  if (!folder.is_absolute()) throw Error("there is no folder for the units. Set HOME.");
  return {folder / "systemd/user/stoker.service", folder / "systemd/user/stoker.socket"};
}

// Those that are there. Units that somebody typed are neither replaced nor removed.
std::vector<std::filesystem::path> written_unit_files() {
  std::vector<std::filesystem::path> written;
  for (const auto& file : unit_files()) {
    if (std::error_code absent; !exists(symlink_status(file, absent))) continue;
    if (std::string line; !std::getline(std::ifstream(file), line) || line != kUnitMark) {
      throw Error(fmt::format(R"("stoker service install" did not write {}. Move it away first.)",
                              file.string()));
    }
    written.push_back(file);
  }
  return written;
}

// What went wrong, or nothing. systemctl prints the cause itself.
std::string try_systemctl(std::vector<std::string> arguments) {
  const auto program = find_on_path("systemctl");
  if (!program) return "there is no systemctl";
  const std::string command = fmt::format("systemctl --user {}", fmt::join(arguments, " "));
  arguments.insert(arguments.begin(), {"--user", "--quiet"});
  const std::string failure = run_to_its_end(*program, arguments, kSystemdPatience).failure;
  return failure.empty() ? "" : fmt::format(R"("{}" {})", command, failure);
}

void systemctl(const std::vector<std::string>& arguments,
               const char* way_out = R"(See "journalctl --user -u stoker".)") {
  if (const std::string failure = try_systemctl(arguments); !failure.empty())
    throw Error(fmt::format("{}. {}", failure, way_out));
}

std::string service_unit() {
  std::string folder;
  for (const char letter : sibling_program("stokerd").parent_path().string())
    folder.append(letter == '%' ? 2 : 1, letter);
  if (folder.find_first_of(R"("'\$*?[)") != std::string::npos || printable(folder) != folder) {
    throw Error(fmt::format(
        "systemd starts no program from {}. Install Stoker where the path has plain characters.",
        sibling_program("").string()));
  }
  std::string text = kServiceUnit;
  constexpr std::string_view kBlank = "@bindir@";
  return text.replace(text.find(kBlank), kBlank.size(), folder);
}

// The unit would take its socket, and hide its jobs.
void refuse_other_service() {
  if (try_systemctl({"is-active", "stoker.socket"}).empty()) return;
  for (const auto& socket : service_socket_paths()) {
    if (const Descriptor daemon = connect_socket(socket)) {
      throw Error(fmt::format(
          R"(process {0} serves {1} already. End it first, as with "kill {0}"; its jobs keep their checkpoints.)",
          socket_peer(daemon.get()).pid, socket.string()));
    }
  }
}

bool outlasts_logins() {
  const passwd* user = getpwuid(geteuid());
  return user != nullptr &&
         access(fmt::format("/var/lib/systemd/linger/{}", user->pw_name).c_str(), F_OK) == 0;
}

Json names_of_units(const std::vector<std::filesystem::path>& files) {
  return std::vector<std::string>(files.begin(), files.end());
}

}  // namespace

void install_user_units(bool as_json) {
  const std::array texts{service_unit(), std::string(kSocketUnit)};
  written_unit_files();
  systemctl({"show-environment"}, kWithoutSystemd);
  refuse_other_service();
  const auto files = unit_files();
  for (std::size_t i = 0; i < files.size(); ++i) {
    std::error_code told_below;
    create_directories(files[i].parent_path(), told_below);
    if (const int code = replace_file(files[i], fmt::format("{}\n{}", kUnitMark, texts.at(i))))
      throw Error(fmt::format("cannot write {}: {}.", files[i].string(), std::strerror(code)));
  }
  systemctl({"daemon-reload"});
  systemctl({"enable", "stoker.service"});
  systemctl({"restart", "stoker.service"});  // after an upgrade, the old daemon is running
  if (as_json) {
    const Json report{{"units", names_of_units(files)}, {"lingers", outlasts_logins()}};
    return fmt::print("{}\n", dump_json(report, 2));
  }
  fmt::print("The service is running. Its units are in {}.\n",
             printable(files.front().parent_path().string()));
  if (!outlasts_logins())
    fmt::print("systemd stops it when you log out, unless you run \"loginctl enable-linger\".\n");
}

void uninstall_user_units(bool as_json) {
  const auto files = written_unit_files();
  if (!files.empty()) {
    std::vector<std::string> arguments{"disable", "--now"};
    for (const auto& file : files) arguments.push_back(file.filename());
    systemctl(arguments, "Run this in a login session of your own.");
    for (const auto& file : files) {
      if (unlink(file.c_str()) != 0) throw_errno("cannot remove " + file.string());
    }
    systemctl({"daemon-reload"});
  }
  if (as_json) return fmt::print("{}\n", dump_json({{"units", names_of_units(files)}}, 2));
  fmt::print("{}\n", files.empty()
                         ? R"("stoker service install" has written no units.)"
                         : "The service is stopped, and its units are removed. Its jobs are kept.");
}

}  // namespace stoker
