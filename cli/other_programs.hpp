#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/os/clock.hpp"

namespace stoker {

std::optional<std::filesystem::path> find_on_path(const std::string& name);

struct Outcome {
  std::vector<std::string> lines;  // what it sent on its first passed descriptor
  std::string failure;             // such as "exited with status 1"; empty if it ended well
};

// One that outlasts `patience` is killed.
Outcome run_to_its_end(const std::filesystem::path& program,
                       const std::vector<std::string>& arguments, Seconds patience);

}  // namespace stoker
