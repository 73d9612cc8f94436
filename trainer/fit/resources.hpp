#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/stream.hpp"
#include "trainer/device/backend.hpp"
#include "trainer/fit/job_reporter.hpp"
#include "trainer/job/job.hpp"
#include "trainer/keras/built_model.hpp"

namespace stoker::trainer {

// A job with its device and streams open, its cores taken, and its model fitted to the data.
struct Resources {
  // Throws Interrupted when asked to stop, as does every wait of its streams.
  Resources(Job requested, JobReporter& job_reporter);

  Job job;  // with every choice filled in
  JobReporter& reporter;
  std::function<void()> while_waiting;  // for a batch; may be empty
  std::vector<std::string> warnings;
  std::unique_ptr<Backend> backend;
  std::optional<Stream> train;
  std::optional<Stream> validation;
  BuiltModel model;

 private:
  void open_device();
  void open_streams(const CpuList& allowed);
  void take_cores(const CpuList& allowed);
};

}  // namespace stoker::trainer
