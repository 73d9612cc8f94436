// The keys that work on a field's values once they are read. Each is one step, with its keys and
// its effect on a sample's type here, and its arithmetic in loader_worker/steps.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "common/spec/dtype.hpp"
#include "common/spec/json_reader.hpp"

namespace stoker {

struct SampleType;

enum class Missing : std::uint8_t { kKeep, kError, kDrop, kFill };

// Where the channels lie among a row's values: value i is of channel i / stride % count.
struct Channels {
  std::uint64_t count = 1;
  std::uint64_t stride = 1;

  void serialize(auto& archive) { archive(count, stride); }
};

// A step is there if any of its kKeys is said. `plan` checks it against what the steps before it
// give, fills in what follows from that, and changes the type to its own result.

struct Columns {
  static constexpr std::array<std::string_view, 1> kKeys{"columns"};
  std::vector<std::int64_t> indices;
  Channels among;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type);
  void serialize(auto& archive) { archive(indices, among); }
};

struct WindowSteps {
  static constexpr std::array<std::string_view, 1> kKeys{"steps"};
  std::int64_t start = 0;
  std::int64_t stop = 0;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type) const;
  void serialize(auto& archive) { archive(start, stop); }
};

struct Gaps {
  static constexpr std::array<std::string_view, 1> kKeys{"missing"};
  Missing treatment = Missing::kKeep;
  double fill = 0;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type) const;
  void serialize(auto& archive) { archive(treatment, fill); }
};

struct Scale {
  static constexpr std::array<std::string_view, 2> kKeys{"scale", "offset"};
  std::optional<double> scale;
  std::optional<double> offset;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  static void plan(SampleType& type);
  void serialize(auto& archive) { archive(scale, offset); }
};

// One figure for all channels, or one for each. None means "standard", until they are measured.
struct Normalize {
  static constexpr std::array<std::string_view, 1> kKeys{"normalize"};
  std::vector<double> mean;
  std::vector<double> deviation;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type);
  void serialize(auto& archive) { archive(mean, deviation); }
};

struct OneHot {
  static constexpr std::array<std::string_view, 1> kKeys{"one_hot"};
  std::uint64_t classes = 0;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type) const;
  void serialize(auto& archive) { archive(classes); }
};

struct Reshape {
  static constexpr std::array<std::string_view, 1> kKeys{"shape"};
  Shape shape;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type) const;
  void serialize(auto& archive) { archive(shape); }
};

struct Cast {
  static constexpr std::array<std::string_view, 1> kKeys{"dtype"};
  DType dtype = DType::kFloat32;

  void parse(const JsonValue& keys);
  void write(Json& keys) const;
  void plan(SampleType& type) const;
  void serialize(auto& archive) { archive(dtype); }
};

// At most one step of each kind, in the order in which they apply.
template <typename... Kinds>
class StepList {
 public:
  template <typename Step>
  std::optional<Step>& get() {
    return std::get<std::optional<Step>>(steps_);
  }
  template <typename Step>
  const std::optional<Step>& get() const {
    return std::get<std::optional<Step>>(steps_);
  }
  template <typename... Wanted>
  bool has_any() const {
    return (get<Wanted>().has_value() || ...);
  }
  template <typename... Kept>
  StepList with_only() const {
    StepList kept;
    ((kept.get<Kept>() = get<Kept>()), ...);
    return kept;
  }

  // `visit` gets each kind's std::optional.
  void for_each(const auto& visit) { (visit(get<Kinds>()), ...); }
  void for_each(const auto& visit) const { (visit(get<Kinds>()), ...); }
  void serialize(auto& archive) { archive(get<Kinds>()...); }

 private:
  std::tuple<std::optional<Kinds>...> steps_;
};

using Steps = StepList<Columns, WindowSteps, Gaps, Scale, Normalize, OneHot, Reshape, Cast>;

// Negative ones count from the end.
std::int64_t parse_index(const JsonValue& value);

}  // namespace stoker
