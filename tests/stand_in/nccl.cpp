// NCCL's calls, between processes of one machine. The module answers to NCCL's name, so the back
// end finds these when it loads that library.
#include <fcntl.h>
#include <fmt/format.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

namespace stand_in {

constexpr int kMostRanks = 8;
constexpr std::size_t kPieceFloats = 1 << 16;

struct Offer {
  std::atomic<std::uint64_t> barriers;
  int device;
  std::size_t count;
  bool is_sum;
  std::array<float, kPieceFloats> values;
};
using Offers = std::array<Offer, kMostRanks>;

// As a GPU would, it waits for ever for a rank that has gone.
struct Clique {
  void meet() const {
    const std::uint64_t due = ++offers[rank].barriers;
    for (const Offer& offer : offers) {
      while (offer.barriers < due && !is_aborted) usleep(50);
    }
  }

  void combine(std::span<const float> own, std::span<float> result, bool is_sum) const {
    for (std::size_t first = 0; first < own.size() && !is_aborted; first += kPieceFloats) {
      const std::size_t count = std::min(kPieceFloats, own.size() - first);
      offers[rank].count = own.size();
      offers[rank].is_sum = is_sum;
      std::copy_n(&own[first], count, offers[rank].values.begin());
      meet();
      std::copy_n(offers[0].values.begin(), count, &result[first]);
      for (const Offer& offer : offers.subspan(1)) {
        insist(offer.count == offers[0].count && offer.is_sum == offers[0].is_sum,
               "all ranks make the same calls in the same order");
        for (std::size_t i = 0; is_sum && i < count; ++i) result[first + i] += offer.values[i];
      }
      meet();
    }
  }

  std::span<Offer> offers;
  int rank;
  bool is_aborted = false;
};

}  // namespace stand_in

struct ncclComm {
  std::shared_ptr<stand_in::Clique> clique;
};

using namespace stand_in;

namespace {

ncclResult_t queue_collective(const char* call, const void* from, void* to, std::size_t count,
                              ncclComm_t comm, cudaStream_t stream, bool is_sum) {
  insist(!spoil_capture(), "no collective is captured, which all ranks would have to agree on");
  if (has_fault("refuse", call)) return ncclSystemError;
  const std::span<float> own = floats_at(from, count);
  const std::span<float> result = floats_at(to, count);
  const auto work = [=, clique = comm->clique] {
    clique->combine(own, result, is_sum);
    apply_fault(call, result);
  };
  enqueue(stream, work, "collective");
  if (mode() == Mode::kEager) reach(end_of(stream));
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "unhandled system error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  const int memory = memfd_create("ranks", MFD_CLOEXEC);
  if (memory < 0 || ftruncate(memory, sizeof(Offers)) != 0) return ncclSystemError;
  // A real one is no text either.
  std::ranges::fill(uniqueId->internal, '\n');
  uniqueId->internal[0] = '\xff';
  *fmt::format_to(uniqueId->internal + 1, "/proc/{}/fd/{}", getpid(), memory) = '\0';
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  insist(nranks <= kMostRanks && commId.internal[NCCL_UNIQUE_ID_BYTES - 1] == '\n',
         "a few ranks have all of one id");
  const int memory = open(commId.internal + 1, O_RDWR | O_CLOEXEC);
  void* start = mmap(nullptr, sizeof(Offers), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  close(memory);
  if (start == MAP_FAILED) return ncclSystemError;
  const Clique clique{std::span(*static_cast<Offers*>(start)).first(nranks), rank};
  cudaGetDevice(&clique.offers[rank].device);
  clique.meet();
  if (std::ranges::count(clique.offers, clique.offers[rank].device, &Offer::device) > 1)
    return ncclInvalidUsage;
  *comm = new ncclComm{std::make_shared<Clique>(clique)};
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->clique->is_aborted = true;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, std::size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  insist(datatype == ncclFloat32 && op == ncclSum, "ranks add up floats");
  return queue_collective(__func__, sendbuff, recvbuff, count, comm, stream, true);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, std::size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  insist(datatype == ncclFloat32 && root == 0, "ranks copy the first one's floats");
  return queue_collective(__func__, sendbuff, recvbuff, count, comm, stream, false);
}
