#include "loader_worker/distant/read_window.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kWidestPaneBytes = 1 * kMiB;
constexpr std::uint64_t kWindowBytes = 3 * kMiB;

}  // namespace

class ReadWindow::FileDetour final : public Detour {
 public:
  FileDetour(ReadWindow& window, std::shared_ptr<DistantFile> file)
      : window_(window), file_(std::move(file)) {}
  FileDetour(const FileDetour&) = delete;
  FileDetour& operator=(const FileDetour&) = delete;
  ~FileDetour() override { window_.forget(*file_); }

  void read(std::uint64_t offset, std::span<std::byte> bytes) override {
    // What is wrong may lie beside these bytes, so after a hang or a failure they are read alone.
    if (!window_.pulse_.should_bypass_page_cache()) {
      try {
        return read_through_window(offset, bytes);
      } catch (const std::exception&) {
        window_.forget(*file_);
      }
    }
    std::ranges::copy(window_.courier_.read_now(*file_, offset, bytes.size()), bytes.begin());
  }

  void expect(std::uint64_t offset, std::uint64_t bytes) override {
    if (!window_.pulse_.should_bypass_page_cache() &&
        window_.find(*file_, offset, bytes) == nullptr)
      window_.add(file_, offset, bytes);
  }

 private:
  void read_through_window(std::uint64_t offset, std::span<std::byte> bytes) {
    Delivery* delivery = window_.find(*file_, offset, bytes.size());
    if (delivery == nullptr) {
      // The job that kept them may have had another pane around them.
      const std::uint64_t start = round_down(offset, kDirectAlignment);
      const std::uint64_t end = offset + bytes.size();
      const Pages room{start, kept_.reserve(round_up(end, kDirectAlignment) - start)};
      if (file_->read_kept(room)) {
        std::ranges::copy(room.between(offset, end).bytes, bytes.begin());
        return;
      }
      const bool goes_on = start <= last_end_ && last_end_ <= end;
      width_ =
          goes_on && last_end_ > 0 ? std::min(2 * width_, kWidestPaneBytes) : kNarrowestPaneBytes;
      last_end_ = std::max(end, std::min(start + width_, file_->bytes()));
      delivery = &window_.add(file_, start, last_end_ - start);
    }
    const auto all = window_.courier_.receive(*delivery);
    std::ranges::copy(all.subspan(offset - delivery->offset(), bytes.size()), bytes.begin());
  }

  ReadWindow& window_;
  std::shared_ptr<DistantFile> file_;
  AlignedBuffer kept_;
  std::uint64_t width_ = kNarrowestPaneBytes;
  std::uint64_t last_end_ = 0;
};

std::shared_ptr<Detour> ReadWindow::detour_to(std::shared_ptr<DistantFile> file) {
  return std::make_shared<FileDetour>(*this, std::move(file));
}

Delivery* ReadWindow::find(const DistantFile& file, std::uint64_t offset, std::uint64_t bytes) {
  const auto found = std::ranges::find_if(panes_, [&](const Pane& pane) {
    return pane.file == &file && pane.delivery.offset() <= offset &&
           offset + bytes <= pane.delivery.end();
  });
  return found == panes_.end() ? nullptr : &found->delivery;
}

Delivery& ReadWindow::add(const std::shared_ptr<DistantFile>& file, std::uint64_t offset,
                          std::uint64_t bytes) {
  for (; !panes_.empty() && held_bytes_ + bytes > kWindowBytes; panes_.pop_back())
    held_bytes_ -= panes_.back().delivery.held_bytes();
  panes_.push_front({file.get(), courier_.send_for(file, offset, bytes, IoThreads::Turn::kFirst)});
  held_bytes_ += panes_.front().delivery.held_bytes();
  return panes_.front().delivery;
}

void ReadWindow::forget(const DistantFile& file) {
  for (const Pane& pane : panes_)
    held_bytes_ -= pane.file == &file ? pane.delivery.held_bytes() : 0;
  std::erase_if(panes_, [&](const Pane& pane) { return pane.file == &file; });
}

}  // namespace stoker
