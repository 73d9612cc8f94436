#include "loader_worker/read/shared_loads.hpp"

#include <memory>

#include "loader_worker/store/store.hpp"
#include "loader_worker/values/streaming_copy.hpp"

namespace stoker {
namespace {

struct PartLost : std::exception {};

}  // namespace

SharedLoads::Segment::Segment(int descriptor, std::uint32_t sharer)
    : mapping(descriptor),
      work(descriptor, sharer),
      parts(JointWork::parts_for(mapping.bytes().size() - JointWork::kHeadBytes)) {}

SharedLoads::SharedLoads(const Plan& plan, const Catalog& catalog, int first_segment, Pulse& pulse)
    : catalog_(catalog), pulse_(pulse) {
  for (const FieldPlan& field : plan.fields) {
    if (!field.shared_segment) continue;
    while (segments_.size() <= *field.shared_segment)
      segments_.emplace_back(first_segment + static_cast<int>(segments_.size()), plan.sharer);
    segments_[*field.shared_segment].fields.try_emplace(field.pool_offset + field.record_offset,
                                                        field.as_held());
  }
}

void SharedLoads::load_free_parts(Share share, FieldReader& reader, const Request& request) {
  if (auto deferred = deferred_.extract(share.part)) load(deferred.mapped(), reader, request);
  std::uint32_t turn = 0;
  for (Segment& segment : segments_) {
    for (std::uint32_t part = 0; part < segment.parts; ++part) {
      if (turn++ % share.parts != share.part) continue;
      auto hold = segment.work.take_if_free(part, JointWork::Round::kFreeParts);
      if (!hold) continue;
      HeldPart held{segment, part, std::move(*hold)};
      try {
        load(held, reader, request);
      } catch (const Deferred&) {
        deferred_.emplace(share.part, std::move(held));
        throw;
      }
    }
  }
}

void SharedLoads::load_leftovers(FieldReader& reader, const Request& request) {
  if (!deferred_.empty()) throw Deferred();  // or it would wait for this very worker
  for (;;) {
    Doorbell* bell = nullptr;
    std::uint32_t heard = 0;
    bool is_sharer_busy = false;
    for (Segment& segment : segments_) {
      const std::uint32_t before = segment.work.bell().listen();
      for (std::uint32_t part = 0; part < segment.parts; ++part) {
        if (auto hold = segment.work.take_if_left(part)) {
          HeldPart held{segment, part, std::move(*hold)};
          load(held, reader, request);
        }
        if (segment.work.is_done(part)) continue;
        bell = &segment.work.bell();
        heard = before;
        is_sharer_busy = is_sharer_busy || segment.work.is_in_good_hands(part);
      }
    }
    if (bell == nullptr) return;
    pulse_.set_place("", 0);
    // Such a wait has its own end, so it is no stall.
    is_sharer_busy ? pulse_.step() : pulse_.beat();
    pulse_.during(Activity::kIdle, [&] { bell->wait(heard, std::chrono::milliseconds(20)); });
  }
}

void SharedLoads::load(HeldPart& held, FieldReader& reader, const Request& request) {
  const Segment& segment = held.segment;
  reader.check_before_writing([&] {
    if (!held.hold.renew()) throw PartLost();
  });
  const std::shared_ptr<void> on_leaving(nullptr, [&](void*) {
    reader.check_before_writing({});
    finish_streaming_copies();
  });
  std::deque<std::vector<RowRun>> runs;
  try {
    reader.begin();
    for (const auto& [offset, field] : segment.fields) {
      const std::size_t turn = runs.size();
      request({field, catalog_}, segment.mapping.bytes().data() + offset,
              {held.part, segment.parts}, turn, runs.emplace_back());
    }
    reader.finish();
  } catch (const PartLost&) {
    return;
  }
  finish_streaming_copies();
  held.hold.finish();
}

}  // namespace stoker
