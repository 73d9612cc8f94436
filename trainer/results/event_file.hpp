// One of TensorBoard's event files: protocol buffers of tensorflow.Event, framed as TFRecords.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace stoker::trainer {

// A running TensorBoard keeps the file open, so it is appended to and never replaced by its name.
class EventFile {
 public:
  // The trainer's, of any run.
  static std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);

  explicit EventFile(std::filesystem::path folder);

  // Whether a later process would give the same value.
  enum class Value : bool { kLasting, kMayChange };
  // The caller adds all of a run's, from its first. Each gets the time of the call.
  void add(const std::string& tag, std::uint64_t step, double value, Value kind = Value::kLasting);

  // The first call goes on with the file in the folder if that holds the first of these events. It
  // cuts off one that is torn. Otherwise it removes the file, and starts another.
  void flush();

 private:
  struct Event {
    double wall_seconds;
    std::string rest;           // the encoded fields after the time
    std::size_t lasting_bytes;  // of those
  };

  void add_event(std::string fields, std::size_t changing_bytes = 0);
  void take_over();
  bool continue_file(const std::filesystem::path& file);

  std::filesystem::path folder_;
  std::filesystem::path file_;  // empty until the first flush
  std::uint64_t file_bytes_ = 0;
  std::vector<Event> unwritten_;
};

}  // namespace stoker::trainer
