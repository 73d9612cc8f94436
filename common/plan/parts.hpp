// A stream's rows are those of its parts, end to end. Under `patch`, a row is a box.
#pragma once

#include <memory>
#include <span>
#include "common/plan/survey.hpp"
#include "common/row_set.hpp"

namespace stoker {

std::uint64_t boxes_along(const Patch& patch, std::size_t axis, std::uint64_t extent);
// As PartList::starts. Throws if there are too many boxes.
std::vector<std::uint64_t> box_starts(const Patch& patch, std::span<const std::uint64_t> dims);

// Reads a PartList, which must outlive it.
class Parts {
 public:
  using Numbers = std::span<const std::uint64_t>;

  // `patch` need not be the one that the starts were made for.
  Parts(Numbers starts, Numbers homes, Numbers dims, const std::optional<Patch>& patch);
  explicit Parts(const Survey& survey)
      : Parts(survey.parts.starts, survey.parts.homes, survey.parts.dims, survey.patch) {}

  std::uint64_t size() const { return homes_.size(); }
  std::uint64_t holding(std::uint64_t row) const {
    return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
  }
  RowRange rows(std::uint64_t part) const { return {starts_[part], starts_[part + 1]}; }
  std::uint64_t home(std::uint64_t part) const { return homes_[part]; }
  Numbers dims(std::uint64_t part) const { return dims_.subspan(part * axes_, axes_); }
  // Along the axes that are cut.
  std::uint64_t volume(std::uint64_t part) const;

 private:
  std::shared_ptr<const std::vector<std::uint64_t>> box_starts_;
  Numbers starts_, homes_, dims_;
  std::size_t axes_ = 0;
};

// Says where boxes lie. A random one depends only on the seed, the pass and its row.
class Corners {
 public:
  // `centres` has where each part's begin and then end, followed by all of them, as row-major
  // places within their parts. It is empty without `share`. The arguments must outlive this.
  Corners(const Patch& patch, const Parts& parts, std::uint64_t seed, Parts::Numbers centres)
      : patch_(patch), parts_(parts), seed_(seed), centres_(centres) {}

  void find(std::uint64_t part, std::uint64_t row, std::uint64_t pass, Shape& corner) const;

 private:
  std::optional<std::uint64_t> centre_of(std::uint64_t part, std::uint64_t row,
                                         std::uint64_t pass) const;

  const Patch& patch_;
  const Parts& parts_;
  std::uint64_t seed_;
  Parts::Numbers centres_;
};

// As `loader.parts` has it: "" for a file, and with the index under two axes.
std::string name_of_part(const Survey& survey, std::uint64_t part);
const std::string& file_of_part(const Survey& survey, std::uint64_t part);

}  // namespace stoker
