#include "loader_worker/format/hdf5/repack/slabs.hpp"

#include <algorithm>

namespace stoker {

Slabs::Slabs(Handle source_space, Handle target_space, std::optional<Permutation> destinations)
    : source_(std::move(source_space)),
      target_(std::move(target_space)),
      destinations_(destinations),
      dims_(H5Sget_simple_extent_ndims(source_.get())),
      total_(H5Sget_simple_extent_npoints(source_.get())) {
  H5Sget_simple_extent_dims(source_.get(), dims_.data(), nullptr);
}

bool Slabs::advance(std::uint64_t most) {
  first_ += count_;
  if (first_ >= total_) return false;
  count_ = 1;
  if (dims_.empty()) {
    memory_ = Handle(H5Screate(H5S_SCALAR));
    return true;
  }
  // A slab takes in the next axis only when it spans the whole of those after it.
  std::vector<hsize_t> origin(dims_.size());
  std::vector<hsize_t> extent(dims_.size(), 1);
  std::uint64_t rest = first_;
  bool can_grow = true;
  for (std::size_t axis = dims_.size(); axis-- > 0; rest /= dims_[axis]) {
    origin[axis] = rest % dims_[axis];
    // Several rows that part ways can be selected only as single elements.
    if (!can_grow || (destinations_ && axis == 0 && dims_.size() > 1)) continue;
    extent[axis] = std::min<hsize_t>(dims_[axis] - origin[axis], most / count_);
    count_ *= extent[axis];
    can_grow = extent[axis] == dims_[axis];
  }
  memory_ = Handle(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr));
  H5Sselect_hyperslab(source_.get(), H5S_SELECT_SET, origin.data(), nullptr, extent.data(),
                      nullptr);
  select_in_target(std::move(origin), extent);
  return true;
}

void Slabs::select_in_target(std::vector<hsize_t> origin, const std::vector<hsize_t>& extent) {
  if (destinations_ && dims_.size() == 1) {
    std::vector<hsize_t> points(count_);
    for (std::size_t index = 0; index < count_; ++index)
      points[index] = destinations_->at(first_ + index);
    H5Sselect_elements(target_.get(), H5S_SELECT_SET, points.size(), points.data());
    return;
  }
  if (destinations_) origin[0] = destinations_->at(origin[0]);
  H5Sselect_hyperslab(target_.get(), H5S_SELECT_SET, origin.data(), nullptr, extent.data(),
                      nullptr);
}

}  // namespace stoker
