#include "daemon/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "common/text.hpp"

namespace stoker {

void start_log(bool is_private) {
  // From a thread that drops old lines: a pipe that nobody reads must not stop supervision.
  spdlog::init_thread_pool(/*q_size=*/256, /*thread_count=*/1);
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("stokerd"));
  spdlog::set_pattern(is_private ? "%n: %v" : "%Y-%m-%d %H:%M:%S %l: %v");
  spdlog::set_level(is_private ? spdlog::level::warn : spdlog::level::info);
}

void log_info(const std::string& message) {
  spdlog::info("{}", printable(message));
}

void log_warning(const std::string& message) {
  spdlog::warn("{}", printable(message));
}

}  // namespace stoker
