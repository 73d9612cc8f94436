#include "trainer/keras/problems.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace stoker::trainer {
namespace {

constexpr std::size_t kMostProblems = 50;

template <typename Base>
class Several final : public Base, public Problems {
 public:
  Several(const std::string& message, const Problems& problems)
      : Base(message), Problems(problems) {}
};

}  // namespace

bool Problems::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Problems& several) {
    add(several);
  } catch (const Unimplemented& error) {
    add({error.what(), error.kind(), error.thing, error.category});
  } catch (const Error& error) {
    add({error.what(), error.kind(), "", error.what()});
  }
  return false;
}

void Problems::add(const Problems& others) {
  for (const Entry& entry : others.entries_) add(entry);
}

void Problems::add(const Entry& entry) {
  const bool is_new = std::ranges::count(entries_, entry.category, &Entry::category) == 0;
  if (is_new && entries_.size() < kMostProblems) entries_.push_back(entry);
}

bool Problems::has_wrong_request() const {
  return std::ranges::count(entries_, ErrorKind::kSpec, &Entry::error_kind) > 0;
}

std::vector<std::string> Problems::lines() const {
  std::vector<std::string> things;
  for (const Entry& entry : entries_) {
    if (!entry.thing.empty()) things.push_back(entry.thing);
  }
  std::vector<std::string> lines;
  if (things.size() > 1) {
    lines.push_back(fmt::format(
        "the trainer does not implement {}. Change them, or train this model in Keras, fed by "
        "Loader.keras().",
        fmt::join(things, "; ")));
  }
  for (const Entry& entry : entries_) {
    if (entry.thing.empty() || things.size() == 1) lines.push_back(entry.message);
  }
  if (entries_.size() == kMostProblems) lines.emplace_back("There may be more.");
  return lines;
}

void Problems::throw_if_any() const {
  if (empty()) return;
  const std::vector<std::string> all = lines();
  std::string message;
  for (std::size_t i = 0; i < all.size(); ++i) {
    message += all.size() == 1 ? all[i] : fmt::format("{}({}) {}", i > 0 ? " " : "", i + 1, all[i]);
  }
  if (has_wrong_request()) {
    throw Several<SpecError>(message, *this);
  }
  throw Several<Error>(message, *this);
}

}  // namespace stoker::trainer
