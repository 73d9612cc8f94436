#include "cli/completion.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace stoker {
namespace {

constexpr const char* kListIds = R"(stoker status 2>/dev/null | awk '/^(job|stream) /{print $2}')";

std::string bash_script(const std::vector<CommandWords>& commands) {
  std::string names;
  std::string cases;
  for (const CommandWords& command : commands) {
    names += command.name + ' ';
    cases += fmt::format("    {}) flags='{}'{} ;;\n", command.name, fmt::join(command.flags, " "),
                         command.takes_id ? " takes_id=1" : "");
  }
  return fmt::format(R"(_stoker() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} flags= takes_id= words=
  case ${{COMP_WORDS[1]}} in
{}  esac
  if ((COMP_CWORD == 1)); then
    words='{}--help --version'
  elif [[ $word == -* ]]; then
    words=$flags
  elif [[ -n $takes_id ]] && ((COMP_CWORD == 2)); then
    words=$({})
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _stoker stoker
)",
                     cases, names, kListIds);
}

std::string fish_script(const std::vector<CommandWords>& commands) {
  std::string script = fmt::format("function __stoker_ids\n  {}\nend\n", kListIds);
  for (const CommandWords& command : commands) {
    script += fmt::format("complete -c stoker -f -n __fish_use_subcommand -a {} -d \"{}\"\n",
                          command.name, command.help);
    const std::string within =
        fmt::format("complete -c stoker -n '__fish_seen_subcommand_from {}'", command.name);
    for (const std::string& flag : command.flags)
      script += fmt::format("{} -l {}\n", within, flag.substr(2));
    if (command.takes_id) script += within + " -f -a '(__stoker_ids)'\n";
  }
  return script;
}

}  // namespace

std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands) {
  if (shell == "fish") return fish_script(commands);
  const char* bridge =
      "autoload -Uz compinit bashcompinit\n(( $+functions[compdef] )) || compinit\nbashcompinit\n";
  return (shell == "zsh" ? bridge : "") + bash_script(commands);
}

}  // namespace stoker
