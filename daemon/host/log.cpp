#include "daemon/host/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <future>
#include <thread>

#include "common/text.hpp"
#include "daemon/host/systemd.hpp"

namespace stoker {
namespace {

// The journal has its own time stamps, and takes a line's priority from its start.
bool logs_to_journal = false;

}  // namespace

void start_log(bool is_private) {
  // From a thread that drops old lines: a pipe that nobody reads must not stop supervision.
  spdlog::init_thread_pool(/*q_size=*/256, /*thread_count=*/1);
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("stokerd"));
  logs_to_journal = !is_private && is_standard_error_the_journal();
  const char* stamped = logs_to_journal ? "%v" : "%Y-%m-%d %H:%M:%S %l: %v";
  spdlog::set_pattern(is_private ? "%n: %v" : stamped);
  spdlog::set_level(is_private ? spdlog::level::warn : spdlog::level::info);
}

bool finish_log() {
  std::packaged_task<void()> drain(spdlog::shutdown);
  const std::future<void> drained = drain.get_future();
  std::thread(std::move(drain)).detach();
  return drained.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
}

void log_info(const std::string& message) {
  if (const auto logger = spdlog::default_logger())
    logger->info("{}{}", logs_to_journal ? "<6>" : "", printable(message));
}

void log_warning(const std::string& message) {
  if (const auto logger = spdlog::default_logger())
    logger->warn("{}{}", logs_to_journal ? "<4>" : "", printable(message));
}

}  // namespace stoker
