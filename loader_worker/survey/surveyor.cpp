#include "loader_worker/survey/surveyor.hpp"

#include "common/protocol/documents.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/survey/finder.hpp"
#include "loader_worker/survey/memos.hpp"
#include "loader_worker/survey/merger.hpp"

namespace stoker {

void Surveyor::begin(const SurveyRequest& request, Seconds patience) {
  const Instant start = Clock::now();
  Agenda agenda = list_files(request, store_);
  agenda.key = key_of_survey(agenda, format_);
  if (recall_survey(agenda, segments_.catalog, segments_.report, format_, pulse_))
    return watch_files();
  plan_errands(agenda, format_);
  std::vector<Findings> findings;
  for (const Errand& errand : agenda.errands) {
    if (Clock::now() - start >= patience && findings.size() + 1 < agenda.errands.size()) break;
    findings.push_back(run_errand(agenda, errand, store_, format_));
  }
  if (findings.size() == agenda.errands.size()) return finish(agenda, findings);
  shelf_.begin(agenda);
  for (std::size_t errand = 0; errand < findings.size(); ++errand)
    shelf_.put(errand, findings[errand], request);
  const std::uint32_t shares = std::min<std::size_t>(agenda.errands.size(), kMostErrands);
  write_survey(segments_.report, {.shares_to_do = shares});
}

void Surveyor::do_share(const Work& work) {
  if (!shared_agenda_) shared_agenda_ = shelf_.agenda();
  const Agenda& agenda = *shared_agenda_;
  for (std::size_t errand = work.part; errand < agenda.errands.size(); errand += work.parts) {
    if (shelf_.has(errand)) continue;
    shelf_.put(errand, run_errand(agenda, agenda.errands[errand], store_, format_), agenda.request);
  }
}

void Surveyor::merge() {
  Agenda agenda = shelf_.agenda();
  std::vector<Findings> findings(std::exchange(agenda.errands, {}).size());
  for (std::size_t errand = 0; errand < findings.size(); ++errand) {
    pulse_.step();
    findings[errand] = shelf_.take(errand);
  }
  finish(agenda, findings);
}

void Surveyor::finish(const Agenda& agenda, std::span<const Findings> findings) {
  empty_segment(segments_.catalog);
  Survey survey = merge_findings(agenda, findings, format_, segments_.catalog, pulse_);
  report_and_remember(agenda, findings, survey, segments_.catalog, segments_.report, pulse_);
  watch_files();
}

void Surveyor::watch_files() const {
  const Catalog catalog(segments_.catalog);
  const KnownFiles files = catalog.files();
  const auto with_pulse = [&](std::uint32_t file) {
    pulse_.step();
    return files.at(file);
  };
  catalog.header().is_watched = watch_for_writes(segments_.write_watch, {files.count, with_pulse});
}

}  // namespace stoker
