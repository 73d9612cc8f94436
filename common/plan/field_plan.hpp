// How one field's rows become its part of a batch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/plan/selection.hpp"
#include "common/plan/survey.hpp"
#include "common/row_set.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

enum class Access : std::uint8_t {
  kByRow,   // read from the file for each batch
  kCached,  // decoded once, and kept
  kPooled,  // decoded a pool at a time
  kGiven,   // in the catalog, or worked out
};

// What a batch holds for a field. The last three serve the passes that a stream makes as it opens.
enum class Product : std::uint8_t {
  kValues,
  kHasMissing,  // a bool for each sample
  kMoments,     // Moments for each channel, over the whole batch
  kNonzero,     // a bool for each value
};

struct Moments {
  double count = 0;
  double mean = 0;
  double squared_deviations = 0;
};

// How values that have no exact place in the delivered type get there.
enum class Rounding : std::uint8_t {
  kAmongReals,  // a fraction is no integer
  kAlways,      // arithmetic made them
  kNever,       // nobody asked for a type that is too coarse
};

struct FieldPlan {
  std::string name;
  std::uint32_t surveyed = 0;  // its place in the survey and the catalog

  DType held = DType::kFloat32;  // a complex value is two of these
  Holding holding;
  Shape row;  // as it is held: the largest, with a complex value's axis
  std::uint64_t row_values = 0;
  std::optional<std::int64_t> gap;  // what stands for NaN among integers

  Selection selection;
  bool is_windowed = false;
  bool is_in_padded_window = false;
  Padding padding;
  Shape room;  // what a row is padded or cut to, at most; a mask has its subject's
  std::optional<std::uint32_t> where;  // its place in the survey, and once there is one in the plan
  std::optional<Info> info;
  std::vector<FieldPlan> subject;  // of an extent or a mask
  Steps steps;
  Channels channels;                        // after Columns
  std::optional<std::size_t> channel_axis;  // counted from a row's last
  bool refuses_missing = false;
  bool is_changed = false;  // by more than a change of type
  Rounding rounding = Rounding::kAmongReals;

  Product product = Product::kValues;
  DType dtype = DType::kFloat32;  // as delivered
  Shape shape;                    // of one sample, as delivered; at most, if it is ragged

  bool needs_library = false;  // in any file
  Access access = Access::kByRow;
  std::uint64_t pool_offset = 0;    // in the cache, or in each pool
  std::uint64_t buffer_offset = 0;  // in each buffer of the ring
  std::uint64_t room_offset = 0;    // there, of the batch's own room if the field is ragged
  RowRange cached_rows;             // its own
  std::uint64_t capacity = 0;       // for packed rows in the cache or a pool, in units
  std::uint64_t held_bytes = 0;     // there
  // Unless 0, its cached rows lie in records with other fields'. `pool_offset` and `held_bytes` are
  // then the records'.
  std::uint64_t record_bytes = 0;
  std::uint64_t record_offset = 0;
  std::optional<std::uint32_t> shared_segment;  // which has it in the cache's place

  // All that a load into a shared segment is told, and so all that its key needs.
  FieldPlan as_held() const;
  bool is_ragged() const { return padding.ragged && padding.ragged->empty(); }
  // Of a sample in a batch whose rows need that room.
  Shape shape_in(std::span<const std::uint64_t> batch_room) const;
  // Whether a sample is just whole rows of one shape.
  bool is_plain() const {
    return (holding.form == Form::kEven || holding.form == Form::kListed) &&
           holding.grain == Grain::kRow && !is_in_padded_window && !where && !padding.ragged &&
           product != Product::kNonzero;
  }
  bool is_carried() const {
    return access == Access::kPooled && !holding.is_packed() && !holding.patch_axis;
  }
  // Whether the reader can put a row straight into its place in a batch.
  bool is_read_in_place() const;
  // Of a patch field's values at one place of the axes that are cut.
  std::uint64_t bytes_at_place(const Patch& patch) const;
  // The most that one sample takes as it is read.
  std::uint64_t staged_bytes() const;
  bool can_be_missing() const { return gap || dtype_kind(held) == NumberKind::kFloat; }
  std::uint64_t row_bytes() const { return saturating_product(row_values, dtype_size(held)); }
  std::uint64_t held_stride() const { return record_bytes > 0 ? record_bytes : row_bytes(); }
  std::uint64_t stored_sample_bytes() const {
    return saturating_product(row_bytes(), selection.extent);
  }
  std::uint64_t sample_bytes() const {
    return saturating_product(element_count(shape), dtype_size(dtype));
  }
  std::uint64_t batch_bytes(std::uint64_t samples) const {
    return product == Product::kMoments ? saturating_product(channels.count, sizeof(Moments))
                                        : saturating_product(sample_bytes(), samples);
  }
  // Of a delivered number, or of each part of a complex one.
  DType part_dtype() const;
  // Whether a sample's rows, as they are held, are what is delivered.
  bool is_copy() const {
    return product == Product::kValues && !is_changed && part_dtype() == held;
  }
  // What this plan takes in the brief, and again in each worker with what is made of it there.
  std::uint64_t table_bytes() const;
  // For one sample on its way through the steps. All fields share that room.
  std::uint64_t scratch_bytes() const;

  void serialize(auto& archive) {
    archive(name, surveyed, held, row_values, gap, selection, steps, channels, refuses_missing,
            is_changed, rounding, product, dtype, shape, access, pool_offset, buffer_offset,
            holding, row, is_windowed, is_in_padded_window, padding, room, where, info, subject,
            channel_axis, room_offset, cached_rows.first, cached_rows.end, capacity, held_bytes,
            record_bytes, record_offset, shared_segment);
  }
};

// Figures for each channel are repeated to fill a table of at least so many, which vectors can use.
inline constexpr std::uint64_t kLeastChannelTable = 64;

// Checks a field's keys against its data; what doesn't suit is a SpecError. `missing` is what NaN
// does unless the field says. `of` names one of `fields`.
FieldPlan plan_field(const FieldSpec& spec, const Survey& survey, std::uint32_t surveyed,
                     const std::optional<Window>& window, Missing missing = Missing::kKeep,
                     std::span<const FieldSpec> fields = {});

// The field that its `where` reads.
FieldPlan plan_validity(const FieldPlan& owner, const Survey& survey);

// Counted from a row's last axis. None for one channel. Throws if the row has no such axis.
std::optional<std::size_t> channel_axis_of(const FieldSpec& spec, const Shape& row);

}  // namespace stoker
