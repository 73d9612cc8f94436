#pragma once

#include <string>
#include <vector>

namespace stoker {

struct CommandWords {
  std::string name;
  std::string help;
  std::vector<std::string> flags;  // each with its two dashes
  bool takes_id = false;
};

// A script for "bash", "zsh" or "fish".
std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands);

}  // namespace stoker
