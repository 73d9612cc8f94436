#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "common/plan/plan.hpp"
#include "loader_worker/distant/courier.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// Reads far ahead, across pieces of work. It defers the first fetch of each, so that the worker
// can begin more, for as long as there is room for their bytes.
class DistantFetcher final : public Fetcher {
 public:
  using Reach = std::function<std::shared_ptr<DistantFile>(const KnownFile&)>;

  DistantFetcher(KnownFiles files, const Plan& plan, std::uint32_t workers, Reach reach,
                 Courier& courier, Pulse& pulse);

  void fetch(std::span<const Extent> extents, const Consume& consume) override;
  void begin_work(std::uint64_t serial, bool may_defer) override;
  bool wants_more_work() override;

 private:
  // One call of `fetch`.
  struct Order {
    std::uint64_t serial = 0;
    std::vector<Extent> extents;
    std::vector<Extent> reads;        // neighbouring extents, joined
    std::vector<std::size_t> ends;    // of each one's extents
    std::size_t sent = 0;             // of the reads
    std::deque<Delivery> on_the_way;  // the latest of those
    std::uint64_t held_bytes = 0;
  };
  using Orders = std::list<Order>;

  Order order_of(std::span<const Extent> extents) const;
  void deliver(Order& order, const Consume& consume);
  void send_what_fits();
  bool has_room_for(const Order& order) const;
  void release_first(Order& order);
  void drop(Orders::iterator order);
  const std::shared_ptr<DistantFile>& file(std::uint32_t number);

  KnownFiles known_;
  Reach reach_;
  Courier& courier_;
  Pulse& pulse_;
  std::uint64_t most_bytes_;
  std::size_t most_open_;
  std::vector<std::shared_ptr<DistantFile>> files_;
  std::deque<std::uint32_t> reached_;  // oldest first
  Orders orders_;                      // in the order in which they are needed
  std::uint64_t held_bytes_ = 0;
  std::size_t held_slices_ = 0;
  std::uint64_t serial_ = 0;
  bool may_defer_ = false;
  bool was_deferred_ = false;
};

}  // namespace stoker
