#include "trainer/fit/target_fields.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "client/opening/stream.hpp"
#include "common/error.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {
namespace {

FieldSpec lenient_copy(FieldSpec field, const StreamSpec& stream) {
  while (std::ranges::count(stream.fields, field.name, &FieldSpec::name) > 0) field.name += '\'';
  if (!field.treats_gaps_by(Missing::kFill)) field.steps.get<Gaps>() = Gaps{Missing::kKeep};
  if (field.steps.has_any<OneHot>()) {
    field.steps.get<OneHot>().reset();
    field.steps.get<Reshape>().reset();
  }
  field.steps.get<Cast>() = Cast{DType::kFloat64};
  field.padding.fill = std::numeric_limits<double>::quiet_NaN();
  return field;
}

// Before any is dropped, which takes a pass over the data.
std::uint64_t count_samples(StreamSpec spec, JobReporter& reporter) {
  for (FieldSpec& field : spec.fields) {
    if (field.treats_gaps_by(Missing::kDrop)) field.steps.get<Gaps>().reset();
  }
  spec.workers = 0;
  const auto while_waiting = [&] {
    reporter.beat_while_waiting();
    throw_if_asked_to_stop();
  };
  return Stream(reporter.daemon(), spec, {"targets", while_waiting}).sample_count();
}

void add_target(FieldSpec& field, StreamSpec& stream, JobReporter& reporter) {
  StreamSpec wider = stream;
  field = wider.fields.emplace_back(lenient_copy(field, stream));
  const std::uint64_t samples = count_samples(wider, reporter);
  // Windows end with any field's files.
  if (stream.samples.window && !field.files.empty() && samples != count_samples(stream, reporter)) {
    throw SpecError(fmt::format(R"(the files of "{}" would cut other windows.)", field.name));
  }
  stream = std::move(wider);
}

}  // namespace

void add_readable_targets(TrainedJob& trained, JobReporter& reporter) {
  auto& targets = trained.targets;
  for (auto target = targets.begin(); target != targets.end(); ++target) {
    if (!target->field) continue;
    const auto first = std::ranges::find(targets, target->name, &TrainedTarget::name);
    if (first != target && first->trained.name == target->trained.name) {
      *target = *first;
      continue;
    }
    try {
      add_target(*target->field, *trained.job.test, reporter);
    } catch (const StalledError&) {
      throw;
    } catch (const Error& error) {
      target->field.reset();
      target->why_absent = error.what();
    }
  }
}

}  // namespace stoker::trainer
