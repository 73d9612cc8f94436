#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/spec/json_reader.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::size_t kDeepestNesting = 128;

// The library's own builders take quadratic time, over a list of objects and over an object's keys.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(const std::string& origin, std::size_t most_values)
      : origin_(origin), most_values_(most_values) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool start_array(std::size_t /*size*/) override { return open(); }
  bool start_object(std::size_t /*size*/) override { return open(); }

  bool key(string_t& name) override {
    if (!open_.back().names.emplace(name, open_.back().values.size()).second) {
      throw SpecError(
          fmt::format("{}: the key {} is given twice. Remove one.", origin_, dump_json(name)));
    }
    return true;
  }

  bool end_array() override { return add(close().values); }

  bool end_object() override {
    Container container = close();
    std::vector<const std::string*> names(container.values.size());
    for (const auto& [name, place] : container.names) names[place] = &name;
    Json::object_t members;
    members.reserve(names.size());
    for (Json& value : container.values)
      members.emplace_back(*names[members.size()], std::move(value));
    return add(std::move(members));
  }

  // The library's messages start with its own code: "[json.exception.parse_error.101] ...".
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    throw SpecError(fmt::format("{}: not valid JSON in UTF-8: {}.", origin_,
                                message.substr(message.find("] ") + 2)));
  }

  Json result() { return std::move(open_.front().values.front()); }

 private:
  struct Container {
    Json::array_t values;
    std::map<std::string, std::size_t> names;  // an object's, with their places
  };

  bool add(Json value) {
    if (++values_ > most_values_) {
      throw SpecError(fmt::format("{}: more than {} values. Send a job as text.", origin_,
                                  format_count(most_values_)));
    }
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kDeepestNesting) {
      throw SpecError(fmt::format("{}: nested more than {} deep.", origin_, kDeepestNesting));
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  const std::string& origin_;
  std::size_t most_values_;
  std::size_t values_ = 0;
  std::vector<Container> open_{1};  // the first holds the whole
};

}  // namespace

Json parse_json_text(std::string_view text, const std::string& origin, std::size_t most_values) {
  Builder builder(origin, most_values);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return builder.result();
}

}  // namespace stoker
