#pragma once

#include <string>

namespace stoker {

// Logs to standard error. A private daemon shares that with its client, so it logs only warnings.
void start_log(bool is_private);
// False if standard error doesn't take the last lines. The process can then only end by _Exit.
bool finish_log();
void log_info(const std::string& message);
void log_warning(const std::string& message);

}  // namespace stoker
