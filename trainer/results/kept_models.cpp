#include "trainer/results/kept_models.hpp"

#include <fmt/format.h>

#include <charconv>
#include <fstream>
#include <utility>

#include "common/error.hpp"
#include "trainer/files/atomic_file.hpp"
#include "trainer/files/folder.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kMarkBytes = 80;

std::string kept_name(std::uint64_t epoch) {
  return fmt::format("epoch_{}.keras", epoch);
}

// 0 for any other name.
std::uint64_t epoch_named(const std::filesystem::path& file) {
  const std::string name = file.filename().string();
  std::uint64_t epoch = 0;
  std::from_chars(name.data() + (name.find('_') + 1), name.data() + name.size(), epoch);
  return name == kept_name(epoch) ? epoch : 0;
}

std::string start_of_mark(std::uint64_t epoch) {
  return fmt::format("Kept by Stoker: epoch {}, loss ", epoch);
}

std::string mark_for(const History& history, std::uint64_t epoch) {
  std::string mark = fmt::format("{}{}", start_of_mark(epoch), history.at("loss").at(epoch - 1));
  mark.resize(kMarkBytes, ' ');
  return mark;
}

// Empty for a file that is not the trainer's.
std::string mark_of(const std::filesystem::path& file) {
  std::error_code unknown;
  const std::uint64_t epoch = epoch_named(file);
  if (epoch == 0 || !is_regular_file(symlink_status(file, unknown))) return "";
  std::string mark(kMarkBytes, '\0');
  std::ifstream(file, std::ios::binary)
      .seekg(-std::ssize(mark), std::ios::end)
      .read(mark.data(), std::ssize(mark));
  return mark.starts_with(start_of_mark(epoch)) ? mark : "";
}

void require_free_name(const std::filesystem::path& file) {
  if (!is_present(file) || !mark_of(file).empty()) return;
  throw SpecError(fmt::format(
      R"({}: the trainer did not write this file, and "keep_models" needs its name. Move it, or )"
      R"(change "output".)",
      file.string()));
}

}  // namespace

std::vector<std::filesystem::path> KeptModels::files_in(const std::filesystem::path& output) {
  std::vector<std::filesystem::path> files = plain_files_in(output / kFolder);
  std::erase_if(files, [](const auto& file) { return mark_of(file).empty(); });
  return files;
}

void KeptModels::require_free_names(const std::filesystem::path& output, std::uint64_t epochs) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(output / kFolder, absent)) {
    const std::uint64_t epoch = epoch_named(entry.path());
    if (epoch > 0 && epoch <= epochs) require_free_name(entry.path());
  }
}

KeptModels::KeptModels(const std::filesystem::path& output, const History& history,
                       std::function<void()> while_working)
    : folder_(output / kFolder), while_working_(std::move(while_working)) {
  for (const std::filesystem::path& file : files_in(output)) {
    const std::uint64_t epoch = epoch_named(file);
    if (epoch <= epochs_in(history) && mark_of(file) == mark_for(history, epoch)) {
      epochs_.insert(epoch);
    } else {
      remove_file(file);
    }
    while_working_();
  }
}

void KeptModels::add(const History& history, std::string keras_file) {
  const std::uint64_t epoch = epochs_in(history);
  // An archive ends with the length of its comment, and then that.
  require(keras_file.ends_with(std::string_view("\0\0", 2)), "a new archive has no comment");
  keras_file[keras_file.size() - 2] = static_cast<char>(kMarkBytes);
  keras_file += mark_for(history, epoch);
  make_folder(folder_);
  require_free_name(folder_ / kept_name(epoch));
  write_atomically(folder_ / kept_name(epoch), keras_file, while_working_);
  epochs_.insert(epoch);
}

void KeptModels::keep_only(std::uint64_t first_epoch, std::uint64_t last_epoch) {
  std::erase_if(epochs_, [&](std::uint64_t epoch) {
    if (epoch >= first_epoch && epoch <= last_epoch) return false;
    // The user may have saved another over it.
    if (const auto file = folder_ / kept_name(epoch); !mark_of(file).empty()) remove_file(file);
    while_working_();
    return true;
  });
}

}  // namespace stoker::trainer
