#include "loader_worker/convention/pickled_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstdint>
#include <map>

#include "loader_worker/values/strings.hpp"

namespace stoker {
namespace {

// Python's raw-unicode-escape: Latin-1, with \u and \U.
std::string unescape(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    const std::size_t digits = line.starts_with("\\u") ? 4 : line.starts_with("\\U") ? 8 : 0;
    const std::string_view code = line.substr(0, digits == 0 ? 1 : 2 + digits);
    std::uint32_t code_point = static_cast<unsigned char>(line.front());
    if (digits > 0) std::from_chars(code.data() + 2, code.data() + code.size(), code_point, 16);
    append_utf8(text, code_point);
    line.remove_prefix(code.size());
  }
  return text;
}

}  // namespace

// Protocol 0 is a letter for each instruction, some of which go on to the end of their line.
std::optional<std::vector<std::string>> unpickle_names(std::string_view pickle) {
  if (!pickle.starts_with("(l")) return std::nullopt;
  pickle.remove_prefix(2);
  std::vector<std::string> names;
  std::vector<std::string> stack;
  std::map<std::string, std::string, std::less<>> memo;
  while (!pickle.empty()) {
    const char instruction = pickle.front();
    const bool has_line = std::string_view("VSILFpg").find(instruction) != std::string_view::npos;
    const std::string_view line = has_line ? pickle.substr(1, pickle.find('\n') - 1) : "";
    pickle.remove_prefix(std::min(pickle.size(), has_line ? line.size() + 2 : 1));
    switch (instruction) {
      case 'V': stack.push_back(unescape(line)); break;
      case 'S': stack.emplace_back(line.size() < 2 ? "" : line.substr(1, line.size() - 2)); break;
      case 'I':
      case 'L': stack.emplace_back(line.substr(0, line.find('L'))); break;
      case 'F':
        stack.push_back(fmt::format("{}", std::strtod(std::string(line).c_str(), nullptr)));
        break;
      case 'p': memo[std::string(line)] = stack.empty() ? "" : stack.back(); break;
      case 'g': stack.push_back(memo[std::string(line)]); break;
      case '(': break;
      case 't': stack = {fmt::format("{}", fmt::join(stack, "/"))}; break;
      case 'a':
        if (stack.size() != 1) return std::nullopt;
        names.push_back(std::move(stack.front()));
        stack.clear();
        break;
      case '.': return names;
      default: return std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace stoker
