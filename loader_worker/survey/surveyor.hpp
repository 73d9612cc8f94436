#pragma once

#include <optional>

#include "common/shm/pulse.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/survey/shelf.hpp"

namespace stoker {

// Finds the fields in every file, checks that they fit together, and writes the catalog and the
// report.
class Surveyor {
 public:
  struct Segments {
    int catalog;
    int report;
    int findings;
    int write_watch;
  };

  Surveyor(Segments segments, Store& store, Format& format, Pulse& pulse)
      : segments_(segments),
        shelf_(segments.findings),
        store_(store),
        format_(format),
        pulse_(pulse) {}

  // Does it all, if the disk cache has it or it takes less than `patience`. Otherwise the report
  // says only into how many shares the rest is cut.
  void begin(const SurveyRequest& request, Seconds patience = Seconds(0.1));
  void do_share(const Work& work);
  void merge();

 private:
  void finish(const Agenda& agenda, std::span<const Findings> findings);
  bool has_distant_files(std::span<const Findings> findings) const;
  void watch_files() const;

  Segments segments_;
  Shelf shelf_;
  Store& store_;
  Format& format_;
  Pulse& pulse_;
  std::optional<Agenda> shared_agenda_;
};

}  // namespace stoker
