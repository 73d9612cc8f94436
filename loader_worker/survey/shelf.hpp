#pragma once

#include <optional>
#include <vector>

#include "loader_worker/survey/agenda.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

// A segment in which workers leave a survey's agenda and each errand's findings. Each is appended
// whole and then listed by one store, so a worker that dies leaves only unused bytes.
class Shelf {
 public:
  explicit Shelf(int segment) : segment_(segment) {}

  // Forgets all else. No other worker may use the shelf meanwhile.
  void begin(const Agenda& agenda) const;
  Agenda agenda() const;

  bool has(std::size_t errand) const;
  void put(std::size_t errand, const Findings& findings, const SurveyRequest& request) const;
  Findings take(std::size_t errand) const;

 private:
  // Slot 0 is the agenda's. Returns how much of the segment is used.
  std::uint64_t append(std::size_t slot, std::string_view bytes) const;
  template <typename Value>
  Value read(std::size_t slot) const;

  int segment_;
};

}  // namespace stoker
