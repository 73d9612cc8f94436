#include "client/opening/row_choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "client/link/progress_display.hpp"
#include "common/plan/split.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kRowsBetweenLooks = 1 << 16;

// Consecutive rows of one group.
struct GroupRun {
  RowRange rows;
  std::uint64_t label = 0;
};

// Joins rows into runs. With `is_masked`, the first field says which count; the last has the
// labels.
template <typename Visit>
void for_each_group_run(const Batch& batch, bool is_masked, std::optional<DType> label_type,
                        Visit visit) {
  GroupRun run;
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    // NaN is not true.
    if (is_masked && !(std::abs(std::bit_cast<double>(bits_of(batch, 0, sample))) > 0)) continue;
    const auto row = static_cast<std::uint64_t>(batch.indices[sample]);
    const std::uint64_t label =
        label_type ? label_of(bits_of(batch, batch.fields.size() - 1, sample), *label_type) : 0;
    if (row != run.rows.end || label != run.label) {
      if (run.rows.size() > 0) visit(run);
      run = {{row, row}, label};
    }
    ++run.rows.end;
  }
  if (run.rows.size() > 0) visit(run);
}

class RowChooser {
 public:
  RowChooser(const Surveyed& stream, const std::optional<ChoosingField>& mask,
             const std::optional<ChoosingField>& group, ListRoom& room)
      : keys_(stream.spec.samples),
        part_starts_(stream.survey.parts.starts),
        memory_bytes_(stream.spec.memory_bytes),
        mask_(mask),
        group_(group),
        room_(room),
        splits_by_group_(!keys_.split.empty() && (keys_.split_by == SplitBy::kGroups ||
                                                  keys_.split_by == SplitBy::kWithinGroups)) {}

  RowChoice choose(const RowSet& listed) {
    const RowSet rows = mask_and_group(listed);
    if (rows.empty())
      throw SpecError(R"("rows" chooses no row, so there is no sample. Choose some.)");
    if (keys_.split.empty()) return {rows, group_starts_};
    const RowSet kept = splits_by_group_        ? split_by_group(rows)
                        : keys_.splits_wholes() ? split_by_part(rows)
                                                : split_by_row(rows);
    if (kept.empty()) refuse_split(rows);
    room_.hold(kept.bytes());
    return {kept, group_starts_};
  }

 private:
  std::uint64_t peak_run_bytes() const { return runs_ ? 2 * std::span(*runs_).size_bytes() : 0; }

  RowSet mask_and_group(const RowSet& listed) {
    const bool is_masked = mask_.has_value();
    std::vector<FieldPlan> fields;
    std::optional<DType> label_type;
    if (is_masked) fields.push_back(mask_->plan);
    if (group_) label_type = fields.emplace_back(group_->plan).dtype;
    if (fields.empty()) return listed;

    RowSet::Builder masked;
    RowSet::Builder group_starts;
    std::uint64_t last_label = 0;
    room_.make_pass(fields, listed, [&](const Batch& batch) {
      for_each_group_run(batch, is_masked, label_type, [&](const GroupRun& run) {
        if (is_masked) masked.add(run.rows);
        if (keys_.window && std::exchange(last_label, run.label) != run.label)
          group_starts.add(run.rows.first);
        if (!splits_by_group_) return;
        labels_.count(run.label, run.rows.size());
        if (runs_) runs_->push_back(run);
      });
      if (peak_run_bytes() > memory_bytes_ / 16) runs_.reset();
      require_room(masked.peak_bytes() + group_starts.peak_bytes());
    });
    group_starts_ = std::move(group_starts).finish();
    room_.hold(group_starts_.bytes());
    if (!is_masked) return listed;
    RowSet rows = std::move(masked).finish();
    room_.hold(rows.bytes());
    return rows;
  }

  void require_room(std::uint64_t bytes) {
    if (!splits_by_group_) return room_.require(bytes);
    room_.require(bytes + peak_run_bytes(), labels_, group_->dataset, "groups");
  }

  RowSet split_by_row(const RowSet& rows) {
    const std::uint64_t total = rows.size();
    Split split(keys_, {&total, 1});
    RowSet::Builder kept;
    ProgressDisplay display = display_for_a_wait();
    const std::string task = fmt::format("splitting {} rows", format_count(total));
    std::uint64_t done = 0;
    std::uint64_t next_look = kRowsBetweenLooks;
    for (RowRange rest : rows) {
      while (rest.size() > 0) {
        const std::uint64_t count =
            keys_.split_seed ? std::min(rest.size(), kRowsBetweenLooks) : rest.size();
        split.keep({rest.first, rest.first + count}, 0, kept);
        rest.first += count;
        done += count;
        if (done < next_look) continue;
        next_look = done + kRowsBetweenLooks;
        room_.require(kept.peak_bytes());
        display.show_count(task, done, total);
      }
    }
    return std::move(kept).finish();
  }

  RowSet split_by_part(const RowSet& rows) {
    std::vector<RowRange> parts;
    for (std::size_t part = 0; part + 1 < part_starts_.size(); ++part) {
      const RowRange own{part_starts_[part], part_starts_[part + 1]};
      if (rows.count_before(own.end) > rows.count_before(own.first)) parts.push_back(own);
    }
    const std::vector<std::uint64_t> sizes(parts.size());
    Split split(keys_, sizes);
    RowSet::Builder kept;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      for (auto run = rows.from_row(parts[part].first);
           run != RowSet::end() && run->first < parts[part].end; ++run)
        split.keep({run->first, std::min(run->end, parts[part].end)}, part, kept);
      room_.require(kept.peak_bytes());
    }
    RowSet result = std::move(kept).finish();
    if (!result.empty()) return result;
    throw SpecError(fmt::format(R"("split" takes none of {}, so there is no sample. Widen it.)",
                                counted(parts.size(), "part")));
  }

  RowSet split_by_group(const RowSet& rows) {
    Split split(keys_, labels_.sizes());
    RowSet::Builder kept;
    const auto keep = [&](const GroupRun& run) {
      split.keep(run.rows, labels_.number_of(run.label), kept);
    };
    if (runs_) {
      for (std::uint64_t unwatched = 0; const GroupRun& run : *runs_) {
        keep(run);
        unwatched += run.rows.size();
        if (unwatched < kRowsBetweenLooks) continue;
        unwatched = 0;
        require_room(kept.peak_bytes());
      }
    } else {
      room_.make_pass({group_->plan}, rows, [&](const Batch& batch) {
        for_each_group_run(batch, false, group_->plan.dtype, keep);
        require_room(kept.peak_bytes());
      });
    }
    return std::move(kept).finish();
  }

  [[noreturn]] void refuse_split(const RowSet& rows) const {
    const auto group_sizes = labels_.sizes();
    const std::uint64_t largest = splits_by_group_ ? std::ranges::max(group_sizes) : rows.size();
    throw SpecError(fmt::format(R"("split" takes none of {}, so there is no sample. Widen it.)",
                                keys_.split_by == SplitBy::kGroups
                                    ? fmt::format("the {} groups", group_sizes.size())
                                    : fmt::format("{} rows", format_count(largest))));
  }

  const SampleSpec& keys_;
  std::span<const std::uint64_t> part_starts_;
  std::uint64_t memory_bytes_;
  const std::optional<ChoosingField>& mask_;
  const std::optional<ChoosingField>& group_;
  ListRoom& room_;
  bool splits_by_group_;
  RowSet group_starts_;
  LabelTable labels_;
  // For the split. If they are too many, the field is read again.
  std::optional<std::vector<GroupRun>> runs_ = std::vector<GroupRun>();
};

}  // namespace

RowChoice choose_rows(const Surveyed& stream, const RowSet& listed,
                      const std::optional<ChoosingField>& mask,
                      const std::optional<ChoosingField>& group, ListRoom& room) {
  return RowChooser(stream, mask, group, room).choose(listed);
}

}  // namespace stoker
