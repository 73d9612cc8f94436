// Gathers all that is wrong with a job, so that nobody has to find it one run at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/error.hpp"

namespace stoker::trainer {

// Something of Keras's that the trainer lacks.
class Unimplemented : public SpecError {
 public:
  // Among other problems, only `thing` is told, and only the first of each `category`.
  Unimplemented(const std::string& message, std::string what_thing, std::string its_category)
      : SpecError(message), thing(std::move(what_thing)), category(std::move(its_category)) {}

  std::string thing;     // `"groups": 2 in the layer "conv" (Conv1D)`
  std::string category;  // `"groups": 2`
};

class Problems {
 public:
  // Keeps the Error that `work` throws, if any, and returns whether there was none.
  bool attempt(const std::function<void()>& work);
  void add(const Problems& others);

  bool empty() const { return entries_.empty(); }
  bool has_wrong_request() const;
  std::vector<std::string> lines() const;
  // A SpecError, unless none of them is one. attempt() takes it apart again.
  void throw_if_any() const;

 private:
  struct Entry {
    std::string message;
    ErrorKind error_kind;
    std::string thing;
    std::string category;
  };

  void add(const Entry& entry);

  std::vector<Entry> entries_;
};

}  // namespace stoker::trainer
