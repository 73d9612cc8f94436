// The datasets that `stoker predict` writes beside each output's: its targets, and both in real
// units.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/opening/stream.hpp"
#include "trainer/job/trained_job.hpp"
#include "trainer/results/prediction_file.hpp"
#include "trainer/results/real_units.hpp"

namespace stoker::trainer {

class Companions {
 public:
  // Adds their datasets to `file`, which has the outputs' and outlives it. The targets among
  // `fields` are float64.
  Companions(const TrainedJob& trained, std::span<const FieldInfo> fields, PredictionFile& file);

  // Why, by the name that a dataset would have had.
  const std::map<std::string, std::string>& left_out() const { return left_out_; }

  void append(const Batch& batch, std::span<const std::vector<float>> outputs);

 private:
  struct Column {
    enum class Kind : std::uint8_t { kRealOutput, kTarget, kRealTarget, kClasses };
    Kind kind;
    std::size_t source;  // an output, or a field of the batch
    std::size_t array;
    std::optional<RealUnits> units;
  };

  void add_for_output(const TrainedJob& trained, std::size_t output,
                      std::span<const FieldInfo> fields);
  void append_column(const Column& column, std::vector<double> values);

  PredictionFile& file_;
  std::vector<Column> columns_;
  std::map<std::string, std::string> left_out_;
};

}  // namespace stoker::trainer
