#include "loader_worker/survey/listed_field.hpp"

#include <fmt/format.h>
#include <cmath>
#include <set>
#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/convention/classes.hpp"
#include "loader_worker/values/convert.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

class ListedJoiner {
 public:
  ListedJoiner(const FieldSpec& field, std::span<const ListedRun> runs,
               const std::function<std::string(std::size_t)>& name_of)
      : field_(field),
        runs_(runs),
        name_of_(name_of),
        result_{{.name = field.name, .dataset = field.dataset}} {}

  ListedField join() {
    FieldSurvey& survey = result_.survey;
    const auto* model = std::find_if(runs_.data(), runs_.data() + runs_.size() - 1,
                                     [&](const ListedRun& run) { return !is_blank(run); });
    survey.shape = shape_of(*model);
    count_ = element_count(survey.shape);
    const bool is_text = is_blank(*model)
                             ? !field_.has_parent_without_classes && field_.use != Use::kNumbers
                             : !model->values->texts.empty();
    for (const ListedRun& run : runs_) {
      if (is_blank(run) || (shape_of(run) == survey.shape && run.values->texts.empty() != is_text))
        continue;
      refuse(run, fmt::format("has another shape or kind of value than {}. They must agree.",
                              name_of_(model - runs_.data())));
    }
    is_text ? join_texts(*model) : join_numbers(*model);
    survey.fingerprint = hash_bytes(std::as_bytes(std::span(result_.bytes)));
    return std::move(result_);
  }

 private:
  // Of a row. Only an attribute has no axis that counts them.
  Shape shape_of(const ListedRun& run) const {
    return {run.values->shape.begin() + (field_.values ? 1 : 0), run.values->shape.end()};
  }

  bool is_blank(const ListedRun& run) const {
    return !field_.values && run.values->texts == std::vector<std::string>{""};
  }

  [[noreturn]] void refuse(const ListedRun& run, const std::string& cause) const {
    throw DataError(fmt::format("{} {}", name_of_(&run - runs_.data()), cause));
  }

  std::span<const std::string> texts_of(const ListedRun& run) const {
    return std::span(run.values->texts)
        .subspan(run.first * count_, is_blank(run) ? 1 : run.rows * count_);
  }

  std::byte* grow(std::uint64_t values) {
    const std::size_t size = result_.bytes.size();
    result_.bytes.resize(size + values * dtype_size(result_.survey.dtype));
    return reinterpret_cast<std::byte*>(result_.bytes.data() + size);
  }

  void join_numbers(const ListedRun& model) {
    if (field_.classes && field_.use == Use::kValues)
      refuse(
          model,
          R"(holds numbers, but its field has "classes", its own or a parent's. Store names, or do without them.)");
    DType& dtype = result_.survey.dtype = DType::kBool;
    for (const ListedRun& run : runs_)
      dtype = promote_dtypes(dtype, is_blank(run) ? DType::kFloat32 : run.values->dtype);
    for (const ListedRun& run : runs_) {
      std::byte* target = grow(run.rows * count_);
      if (is_blank(run)) {
        const std::vector<float> gaps(count_, NAN);
        promote_values(DType::kFloat32, dtype, target, std::as_bytes(std::span(gaps)).data(),
                       count_);
        continue;
      }
      const DType own = run.values->dtype;
      promote_values(own, dtype, target,
                     std::as_bytes(std::span(run.values->numbers)).data() +
                         run.first * count_ * dtype_size(own),
                     run.rows * count_);
    }
  }

  std::unordered_map<std::string, std::int64_t> number_classes(const ListedRun& model) {
    if (field_.has_parent_without_classes)
      refuse(model,
             "holds names, but numbers in the stream that this one is derived from. Store both "
             "alike.");
    std::set<std::string> names;
    for (const ListedRun& run : runs_) {
      for (const std::string& text : texts_of(run)) names.insert(as_utf8(text));
      if (names.size() > kMostClasses)
        refuse(run, fmt::format("brings the classes to over {}. Give numbers in their place.",
                                format_count(kMostClasses)));
    }
    names.erase("");
    result_.survey.classes = field_.classes.value_or(std::vector(names.begin(), names.end()));
    result_.survey.gap = -1;
    std::unordered_map<std::string, std::int64_t> numbers;
    for (const std::string& name : *result_.survey.classes) numbers.emplace(name, numbers.size());
    numbers.emplace("", -1);
    return numbers;
  }

  void join_texts(const ListedRun& model) {
    if (field_.use == Use::kNumbers) refuse(model, "holds strings, not numbers. Name numbers.");
    const bool is_hashed = field_.use == Use::kLabels;
    result_.survey.dtype = is_hashed ? DType::kUInt64 : DType::kInt64;
    const auto numbers = is_hashed ? decltype(number_classes(model)){} : number_classes(model);
    for (const ListedRun& run : runs_) {
      std::byte* target = grow(run.rows * count_);
      for (std::uint64_t index = 0; index < run.rows * count_; ++index) {
        const std::string name = as_utf8(texts_of(run)[is_blank(run) ? 0 : index]);
        if (!is_hashed && !numbers.contains(name)) {
          refuse(
              run,
              fmt::format(
                  R"(has the class "{}", which is not among its field's: {}. Add it to "classes"; for a derived stream, to its parent's.)",
                  name, format_names(*result_.survey.classes)));
        }
        store(target, index,
              is_hashed ? static_cast<std::int64_t>(hash_text(name)) : numbers.at(name));
      }
    }
  }

  const FieldSpec& field_;
  std::span<const ListedRun> runs_;
  const std::function<std::string(std::size_t)>& name_of_;
  ListedField result_;
  std::uint64_t count_ = 1;  // of values in a row
};

std::string whole_name(const std::string& file, const std::string& path) {
  return path.empty() || path.starts_with('[') || path.starts_with('/') ? file + path
                                                                        : file + "/" + path;
}

}  // namespace

Values attribute_of(Node& node, const std::string& name, const std::string& subject) {
  std::optional<Attribute> found = node.attribute(name);
  if (!found)
    throw DataError(
        fmt::format(R"({} has no attribute "{}". Check its name, and "dataset".)", subject, name));
  if (found->is_complex || (found->numbers.empty() && found->texts.empty()))
    throw DataError(
        fmt::format(R"({} has neither real numbers nor text in its attribute "{}". Leave it out.)",
                    subject, name));
  Values values{found->shape, found->dtype,
                std::string(found->numbers.size() * dtype_size(found->dtype), '\0'),
                std::move(found->texts)};
  visit_dtype(values.dtype, [&]<typename Value>(Value) {
    for (std::size_t index = 0; index < found->numbers.size(); ++index)
      store(reinterpret_cast<std::byte*>(values.numbers.data()), index,
            static_cast<Value>(found->numbers[index]));
  });
  return values;
}

ListedField join_listed_rows(const FieldSpec& field, std::span<const ListedRun> runs,
                             const std::function<std::string(std::size_t)>& name_of) {
  return ListedJoiner(field, runs, name_of).join();
}

NamedValues::NamedValues(const FieldSpec& field)
    : field_(field), is_taken_(field.values->names.size()) {
  for (const std::string& name : field.values->names) places_.emplace(name, places_.size());
}

std::optional<std::size_t> NamedValues::find(const std::string& file, const std::string& path,
                                             const std::vector<std::string>& aliases) const {
  const std::string whole = whole_name(file, path);
  std::vector<std::string_view> names;
  for (std::size_t slash = 0; slash != std::string::npos; slash = whole.find('/', slash + 1)) {
    names.push_back(std::string_view(whole).substr(slash));
    names.push_back(std::string_view(whole).substr(slash + 1));
  }
  names.insert(names.end(), aliases.begin(), aliases.end());
  for (const std::string_view name : names) {
    if (const auto place = places_.find(name); place != places_.end()) return place->second;
  }
  return std::nullopt;
}

bool NamedValues::has(const std::string& file, const std::string& path,
                      const std::vector<std::string>& aliases) const {
  return find(file, path, aliases).has_value();
}

ListedRun NamedValues::take(const std::string& file, const std::string& path,
                            const std::vector<std::string>& aliases) {
  const std::optional<std::size_t> place = find(file, path, aliases);
  if (!place) {
    throw SpecError(
        fmt::format(R"(field "{}": "values" has nothing for {}. Add it, by any end of that name.)",
                    field_.name, whole_name(file, path)));
  }
  if (is_taken_[*place]) {
    throw SpecError(fmt::format(
        R"(field "{}": "{}" in "values" names {}, and another too. Give more of each name.)",
        field_.name, field_.values->names[*place], whole_name(file, path)));
  }
  is_taken_[*place] = true;
  return {&field_.values->values, *place};
}

}  // namespace stoker
