#include "client/running/memos.hpp"

#include <algorithm>

#include "common/shm/memo.hpp"

namespace stoker {

bool recall(Crew& crew, std::string_view question, std::span<std::byte> answer) {
  const Memo memo = Memo::write(crew.segment(kReportSegment), question, answer.size());
  crew.run(WorkKind::kRecall);
  if (memo.is_answered()) std::ranges::copy(memo.answer(), answer.begin());
  return memo.is_answered();
}

void remember(Crew& crew, std::string_view question, std::span<const std::byte> answer) {
  const Memo memo = Memo::write(crew.segment(kReportSegment), question, answer.size());
  std::ranges::copy(answer, memo.answer().begin());
  crew.run(WorkKind::kRemember);
}

}  // namespace stoker
