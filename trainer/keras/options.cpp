#include "trainer/keras/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

std::string folded(std::string_view name) {
  std::string result;
  for (const unsigned char character : name) {
    if (character != '_') result += static_cast<char>(std::tolower(character));
  }
  return result;
}

// Such as "mine." for a class or function that isn't Keras's own, and else nothing.
std::string foreign_prefix(const JsonValue& object) {
  const auto module = object.find("module");
  // Keras saves no module for what a script or notebook defines, but does give it that name.
  if (!module) return object.find("registered_name") ? "__main__." : "";
  const std::string name = module->text();
  // Older releases saved every function under "builtins".
  return name == "keras" || name.starts_with("keras.") || name == "builtins" ? "" : name + ".";
}

}  // namespace

KerasOptions::KerasOptions(std::optional<JsonValue> config, std::string subject)
    : config_(std::move(config)), subject_(std::move(subject)) {}

std::optional<JsonValue> KerasOptions::find(std::string_view key) {
  known_keys_.emplace_back(key);
  return config_ ? config_->find(key) : std::nullopt;
}

JsonValue KerasOptions::at(std::string_view key) {
  if (auto value = find(key)) return *value;
  throw SpecError(fmt::format("{} has no \"{}\". Add it.", subject_, key));
}

bool KerasOptions::has_null(std::string_view key) const {
  return config_ && config_->json().contains(key) && !config_->find(key);
}

double KerasOptions::number(std::string_view key, double fallback) {
  const auto value = find(key);
  return value ? value->number() : fallback;
}

double KerasOptions::number_from(std::string_view key, double fallback, double least, double most) {
  const double value = number(key, fallback);
  if (value >= least && value <= most) return value;
  at(key).refuse(most == FLT_MAX ? fmt::format("{:g} or more", least)
                                 : fmt::format("from {:g} to {:g}", least, most));
}

double KerasOptions::fraction(std::string_view key, double fallback) {
  const double value = number(key, fallback);
  if (value < 0 || static_cast<float>(value) >= 1) at(key).refuse("from 0 to below 1");
  return value;
}

double KerasOptions::positive(std::string_view key, double fallback) {
  const double value = number(key, fallback);
  if (value < FLT_MIN || value > FLT_MAX) at(key).refuse("above 0 as a float32");
  return value;
}

bool KerasOptions::boolean(std::string_view key, bool fallback) {
  const auto value = find(key);
  return value ? value->boolean() : fallback && !has_null(key);
}

// To Keras, null is all axes.
double KerasOptions::axis() {
  if (has_null("axis")) attempt([&] { refuse("axis"); });
  return number("axis", -1);
}

void KerasOptions::require_default(std::string_view key, std::string_view value) {
  const auto given = find(key);
  // Null is as good as false, 0 or Keras's own format, and is something else than the rest.
  const bool takes_null = value == "false" || value == "0" || key == "data_format";
  if (!given && (takes_null || !has_null(key))) return;
  const std::string text = given ? dump_json(given->json()) : "null";
  if (text != value && text != fmt::format("{}.0", value)) attempt([&] { refuse(key); });
}

std::string KerasOptions::policy() {
  const auto dtype = find("dtype");
  if (!dtype) return "float32";
  return (dtype->is_object() ? dtype->at("config").at("name") : *dtype).text();
}

void KerasOptions::require_float32() {
  const std::string name = policy();
  if (name == "float32") return;
  const std::string category = fmt::format(R"(the dtype "{}")", name);
  attempt([&] {
    throw Unimplemented(
        fmt::format(
            "{} has {}, but the trainer computes in float32. Use \"float32\"; fields of any "
            "type are converted to it. Or train this model in Keras, fed by Loader.keras().",
            subject_, category),
        fmt::format("{} in {}", category, subject_), category);
  });
}

void KerasOptions::refuse(std::string_view key) const {
  const Json& value = config_->json().at(key);
  const std::string option =
      fmt::format("\"{}\"{}", key, value.is_object() ? "" : ": " + dump_json(value));
  throw Unimplemented(fmt::format("{} has {}, which the trainer does not implement. Remove it, or "
                                  "train this model in Keras, fed by Loader.keras().",
                                  subject_, option),
                      fmt::format("{} in {}", option, subject_), option);
}

void KerasOptions::finish() {
  if (!config_) return;
  for (const auto& [key, value] : config_->members()) {
    if (std::ranges::count(known_keys_, key) > 0 || value.json().is_null()) continue;
    attempt([&, &unknown = key] {
      // Only a slip of the finger: Keras has options that differ by one word, or by one digit.
      const auto nearest =
          nearest_name(unknown == "lr" ? "learning_rate" : unknown, known_keys_, 2);
      const bool is_numbered = unknown.find_first_of("0123456789") != std::string::npos;
      if (!nearest || config_->find(*nearest) ||
          (is_numbered && !same_keras_name(unknown, *nearest))) {
        refuse(unknown);
      }
      throw SpecError(
          fmt::format(R"({} has "{}", which the trainer does not know. Did you mean "{}"?)",
                      subject_, unknown, *nearest));
    });
  }
  problems_.throw_if_any();
}

std::string keras_class_of(const JsonValue& object) {
  if (const auto own = object.find("registered_name");
      own && own->text().find('>') != std::string::npos) {
    return own->text();
  }
  return foreign_prefix(object) + object.at("class_name").text();
}

KerasObject read_keras_object(const JsonValue& value, std::string_view kind) {
  const auto subject = [&](const std::string& name) {
    return fmt::format(R"(the {} "{}" at "{}")", kind, name, value.path());
  };
  if (value.is_text()) return {value.text(), false, {std::nullopt, subject(value.text())}};
  if (!value.is_object()) value.refuse(fmt::format("the name of a Keras {}, or an object", kind));
  if (const auto class_name = value.find("class_name")) {
    value.allow_keys({"class_name", "config", "module", "registered_name", "shared_object_id"});
    if (class_name->is_text("function")) {
      const std::string name = foreign_prefix(value) + value.at("config").text();
      return {name, false, {std::nullopt, subject(name)}};
    }
    const std::string name = keras_class_of(value);
    return {name, true, {value.find("config"), subject(name)}};
  }
  const std::string name = value.at("name").text();
  KerasObject object{name, false, {value, subject(name)}};
  object.options.skip("name");
  return object;
}

Json keras_object_json(std::string_view module, std::string_view class_name, const Json& config) {
  return {{"module", module},
          {"class_name", class_name},
          {"config", config},
          {"registered_name", nullptr}};
}

bool same_keras_name(std::string_view first, std::string_view second) {
  return folded(first) == folded(second);
}

void refuse_unimplemented(const JsonValue& where, std::string_view kind, const std::string& name,
                          std::span<const std::string> implemented) {
  const std::string category = fmt::format(R"(the {} "{}")", kind, name);
  const std::string thing = fmt::format(R"({} at "{}")", category, where.path());
  throw Unimplemented(
      fmt::format("{} is not implemented by the trainer. Train this model in Keras, "
                  "fed by Loader.keras(), or use one of: {}.",
                  thing, fmt::join(implemented, ", ")),
      thing, category);
}

}  // namespace stoker::trainer
