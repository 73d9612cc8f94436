// Reads the objects of Keras's JSON, so that nothing in them is ignored.
#pragma once

#include <cfloat>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/spec/json_reader.hpp"
#include "trainer/keras/problems.hpp"

namespace stoker::trainer {

// The arguments of a layer, an initializer, a loss, a metric or an optimizer. It notes which keys
// were asked for, and finish() refuses the others.
class KerasOptions {
 public:
  // `subject` names the object in messages, as in `the layer "conv" (Conv2D)`.
  KerasOptions(std::optional<JsonValue> config, std::string subject);

  std::optional<JsonValue> find(std::string_view key);
  JsonValue at(std::string_view key);
  bool has_null(std::string_view key) const;  // for the few keys where that is not the default
  double number(std::string_view key, double fallback);
  double number_from(std::string_view key, double fallback, double least, double most = FLT_MAX);
  double fraction(std::string_view key, double fallback);  // from 0 to below 1
  double positive(std::string_view key, double fallback);
  bool boolean(std::string_view key, bool fallback);  // null is false, as in Python
  double axis();                                      // the last, unless told

  std::string policy();  // the name of its "dtype"

  // These two refuse in finish(). The first is for an option of which only Keras's default is
  // implemented. `value` is JSON text.
  void require_default(std::string_view key, std::string_view value);
  void require_float32();
  // For a key that has no bearing on training.
  void skip(std::string_view key) { find(key); }

  [[noreturn]] void refuse(std::string_view key) const;

  // Puts off what `work` throws until finish(), so that all is told at once.
  bool attempt(const std::function<void()>& work) { return problems_.attempt(work); }

  // Keys that are null are unset, and pass.
  void finish();
  // In its place, where not all keys were asked for.
  void give_up() const { problems_.throw_if_any(); }

 private:
  std::optional<JsonValue> config_;
  std::string subject_;
  std::vector<std::string> known_keys_;
  Problems problems_;
};

// Written as a name, as {"class_name": ..., "config": {...}} or as {"name": ..., options}.
struct KerasObject {
  std::string name;
  bool is_class;
  KerasOptions options;
};

// A class of the user's own may have the name of one of Keras's, so it comes with its module.
std::string keras_class_of(const JsonValue& object);

// `kind` is "loss", "optimizer" and so on.
KerasObject read_keras_object(const JsonValue& value, std::string_view kind);

// As Keras saves one.
Json keras_object_json(std::string_view module, std::string_view class_name, const Json& config);

// "GlorotUniform" and "glorot_uniform" are one name.
bool same_keras_name(std::string_view first, std::string_view second);

// For a name that isn't among `implemented`.
[[noreturn]] void refuse_unimplemented(const JsonValue& where, std::string_view kind,
                                       const std::string& name,
                                       std::span<const std::string> implemented);

}  // namespace stoker::trainer
