#include "trainer/keras/options.hpp"

#include <fmt/format.h>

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
  return value ? value->boolean() : fallback;
}

void KerasOptions::require_default(std::string_view key, std::string_view value) {
  const auto given = find(key);
  if (!given) return;
  const std::string text = dump_json(given->json());
  if (text != value && !(given->is_number() && text == fmt::format("{}.0", value))) refuse(key);
}

void KerasOptions::require_float32() {
  const auto dtype = find("dtype");
  if (!dtype) return;
  const JsonValue name = dtype->is_object() ? dtype->at("config").at("name") : *dtype;
  if (name.is_text("float32")) return;
  throw SpecError(
      fmt::format("{} has the dtype {}, but the trainer computes in float32. Use \"float32\"; "
                  "fields of any type are converted to it. Or train this model in Keras, fed by "
                  "Loader.keras().",
                  subject_, dump_json(name.json())));
}

void KerasOptions::refuse(std::string_view key) const {
  const Json& value = config_->json().at(key);
  const std::string shown = value.is_object() ? "" : ": " + dump_json(value);
  throw SpecError(
      fmt::format("{} has \"{}\"{}, which the trainer does not implement. Remove it, or train this "
                  "model in Keras, fed by Loader.keras().",
                  subject_, key, shown));
}

void KerasOptions::finish() const {
  if (!config_) return;
  for (const auto& [key, value] : config_->members()) {
    if (std::ranges::count(known_keys_, key) > 0 || !config_->find(key)) continue;
    if (const auto nearest = nearest_name(key, known_keys_); nearest && !config_->find(*nearest)) {
      throw SpecError(
          fmt::format(R"({} has "{}", which the trainer does not know. Did you mean "{}"?)",
                      subject_, key, *nearest));
    }
    refuse(key);
  }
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
  throw SpecError(fmt::format(
      R"(the {} "{}" at "{}" is not implemented by the trainer. Train this model in Keras, )"
      "fed by Loader.keras(), or use one of: {}.",
      kind, name, where.path(), fmt::join(implemented, ", ")));
}

}  // namespace stoker::trainer
