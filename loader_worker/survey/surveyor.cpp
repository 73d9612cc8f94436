#include "loader_worker/survey/surveyor.hpp"

#include <algorithm>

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
  if (recall_survey(agenda, segments_.catalog, segments_.report, store_, format_, pulse_))
    return watch_files();
  plan_errands(agenda, store_, format_);
  std::vector<Findings> findings;
  for (const Errand& errand : agenda.errands) {
    if (Clock::now() - start >= patience && findings.size() + 1 < agenda.errands.size()) break;
    findings.push_back(run_errand(agenda, errand, store_, format_));
  }
  if (findings.size() == agenda.errands.size()) return finish(agenda, findings);
  shelf_.begin(agenda);
  for (std::size_t errand = 0; errand < findings.size(); ++errand)
    shelf_.put(errand, findings[errand], request);
  const std::string& last = agenda.groups[agenda.errands.back().group].files.back();
  const std::optional<FileStamp> stamp = store_.stamp(last);
  const bool is_distant =
      has_distant_files(findings) || (stamp && store_.is_distant({last, *stamp}));
  const std::uint32_t shares = std::min<std::size_t>(agenda.errands.size(), kMostErrands);
  write_survey(segments_.report, {.is_distant = is_distant, .shares_to_do = shares});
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
  survey.is_distant = has_distant_files(findings);
  report_and_remember(agenda, findings, survey, segments_.catalog, segments_.report, store_,
                      pulse_);
  watch_files();
}

bool Surveyor::has_distant_files(std::span<const Findings> findings) const {
  return std::ranges::any_of(findings, [&](const Findings& found) {
    return std::ranges::any_of(found.files, [&](const KnownFile& file) {
      return file.stamp != FileStamp{} && store_.is_distant(file);
    });
  });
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
