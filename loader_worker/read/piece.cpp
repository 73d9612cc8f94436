#include "loader_worker/read/piece.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

// The rows that share chunks with a given row, counted across all files.
struct Band {
  const Source* source;
  std::uint64_t number;
  std::uint64_t first_row;
  std::uint64_t end_row;

  bool holds(std::uint64_t row) const { return row >= first_row && row < end_row; }
};

class PieceCutter {
 public:
  PieceCutter(const Catalog& catalog, std::size_t field, std::span<const RowRun> runs, Share share,
              const std::function<void(const Piece&)>& visit)
      : catalog_(catalog),
        sources_(catalog.sources_of(field)),
        runs_(runs),
        share_(share),
        visit_(visit) {
    if (share.parts == 1) return;
    places_ = runs.back().end_place();
    first_place_ = share_start(places_, share.part, share.parts);
    end_place_ = share_start(places_, share.part + 1, share.parts);
  }

  void cut() {
    row_ = runs_.front().first_row;
    if (share_.parts > 1) skip_to_share();
    // A chunk whose tiles are shared out may start on the share's last, partial row.
    while (run_ < runs_.size() && place_of_row() <= end_place_) {
      const Band band = band_of(row_);
      if (is_separable_) {
        cut_separable(band);
      } else {
        cut_whole_chunks(band);
      }
    }
  }

 private:
  Band band_of(std::uint64_t row) {
    if (source_ == nullptr || row < source_->first_row || row >= source_->end_row()) {
      source_ = &*std::ranges::upper_bound(sources_, row, {}, &Source::end_row);
      const Layout& layout = catalog_.layout_of(*source_);
      band_rows_ = layout.band_rows();
      tiles_ = layout.tile_count();
      is_separable_ = layout.has_separable_rows();
      piece_rows_ = std::max<std::uint64_t>(1, kPieceBytes / (layout.chunk_bytes() / band_rows_));
    }
    const std::uint64_t number = source_->stored_row(row) / band_rows_;
    const std::uint64_t first = number * band_rows_;
    return {source_, number, source_->field_row(std::max(first, source_->skipped_rows)),
            std::min(source_->field_row(first + band_rows_), source_->end_row())};
  }

  std::uint64_t place_of_row() const { return runs_[run_].place + (row_ - runs_[run_].first_row); }

  // To the share's first row, and then back to the start of the piece that holds it.
  void skip_to_share() {
    run_ = std::ranges::upper_bound(runs_, first_place_, {}, &RowRun::end_place) - runs_.begin();
    row_ = runs_[run_].first_row + (first_place_ - runs_[run_].place);
    const Band band = band_of(row_);
    if (is_separable_) return;
    while (run_ > 0 && band.holds(runs_[run_].first_row) &&
           band.holds(runs_[run_ - 1].end_row() - 1))
      --run_;
    row_ = std::max(band.first_row, runs_[run_].first_row);
  }

  void move_to(std::uint64_t row) {
    row_ = row;
    if (row_ != runs_[run_].end_row()) return;
    ++run_;
    if (run_ < runs_.size()) row_ = runs_[run_].first_row;
  }

  void cut_separable(const Band& band) {
    const std::uint64_t rows =
        std::min({runs_[run_].end_row() - row_, band.end_row - row_, piece_rows_});
    const std::uint64_t wanted = std::min(rows, end_place_ - place_of_row());
    for (std::uint64_t tile = 0; wanted > 0 && tile < tiles_; ++tile) {
      visit_({band.source, band.number, tile, band.source->stored_row(row_), wanted,
              runs_.subspan(run_, 1)});
    }
    move_to(row_ + rows);
  }

  void cut_whole_chunks(const Band& band) {
    const std::size_t first_run = run_;
    const std::uint64_t first_place = place_of_row();
    std::uint64_t first_row = row_;
    std::uint64_t end_row = row_;
    std::uint64_t places = 0;
    std::size_t run_count = 0;
    do {
      const std::uint64_t end = std::min(runs_[run_].end_row(), band.end_row);
      first_row = std::min(first_row, row_);
      end_row = std::max(end_row, end);
      places += end - row_;
      ++run_count;
      move_to(end);
    } while (run_ < runs_.size() && band.holds(row_));

    for (std::uint64_t tile = 0; tile < tiles_; ++tile) {
      if (!is_in_share(first_place, places, tile)) continue;
      visit_({band.source, band.number, tile, band.source->stored_row(first_row),
              end_row - first_row, runs_.subspan(first_run, run_count)});
    }
  }

  // A band's tiles count as spread evenly over its places, so that workers share a tall band.
  bool is_in_share(std::uint64_t first_place, std::uint64_t places, std::uint64_t tile) const {
    if (share_.parts == 1) return true;
    const __uint128_t position = __uint128_t{first_place} * tiles_ + __uint128_t{places} * tile;
    return position * share_.parts / (__uint128_t{places_} * tiles_) == share_.part;
  }

  const Catalog& catalog_;
  std::span<const Source> sources_;
  std::span<const RowRun> runs_;
  Share share_;
  const std::function<void(const Piece&)>& visit_;
  std::uint64_t places_ = 0;
  std::uint64_t first_place_ = 0;
  std::uint64_t end_place_ = ~std::uint64_t{0};

  std::size_t run_ = 0;
  std::uint64_t row_ = 0;

  // Of the source of the latest band.
  const Source* source_ = nullptr;
  std::uint64_t band_rows_ = 1;
  std::uint64_t tiles_ = 0;
  std::uint64_t piece_rows_ = 1;
  bool is_separable_ = false;
};

}  // namespace

void for_each_piece(const Catalog& catalog, std::size_t field, std::span<const RowRun> runs,
                    Share share, const std::function<void(const Piece&)>& visit) {
  if (!runs.empty()) PieceCutter(catalog, field, runs, share, visit).cut();
}

}  // namespace stoker
