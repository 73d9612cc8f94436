#include "trainer/cuda/nccl_collectives.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <cstring>

#include "common/error.hpp"
#include "trainer/device/modules.hpp"

#if __has_include(<nccl.h>)
#include <nccl.h>

namespace stoker::trainer {
namespace {

constexpr const char* kHowToGetNccl =
    "Install it, as `pip install nvidia-nccl-cu13` does, or add its directory to LD_LIBRARY_PATH.";

// Not linked, since a job on one GPU must run without it.
class Nccl {
  template <typename Function>
  Function* find(const char* name) const {
    if (void* found = dlsym(library_, name)) return reinterpret_cast<Function*>(found);
    throw Error(fmt::format("this NCCL is too old to have {}. {}", name, kHowToGetNccl));
  }

  void* library_ = load_library("libnccl.so.2", "NCCL", kHowToGetNccl);

 public:
  decltype(ncclGetVersion)* get_version = find<decltype(ncclGetVersion)>("ncclGetVersion");
  decltype(ncclGetUniqueId)* get_unique_id = find<decltype(ncclGetUniqueId)>("ncclGetUniqueId");
  decltype(ncclCommInitRank)* init_rank = find<decltype(ncclCommInitRank)>("ncclCommInitRank");
  decltype(ncclCommAbort)* abort = find<decltype(ncclCommAbort)>("ncclCommAbort");
  decltype(ncclAllReduce)* all_reduce = find<decltype(ncclAllReduce)>("ncclAllReduce");
  decltype(ncclBroadcast)* broadcast = find<decltype(ncclBroadcast)>("ncclBroadcast");
  decltype(ncclGetErrorString)* error_string =
      find<decltype(ncclGetErrorString)>("ncclGetErrorString");

  void check(ncclResult_t status, const char* action) const {
    if (status == ncclSuccess) return;
    throw Error(fmt::format("NCCL could not {}: {}. Set NCCL_DEBUG=WARN to see why.", action,
                            error_string(status)));
  }
};

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(cudaStream_t compute, const Introduction& ranks) : compute_(compute) {
    if (ranks.are_all_local) {
      setenv("NCCL_SOCKET_IFNAME", "lo", 1);
      unsetenv("NCCL_COMM_ID");
    }
    ncclUniqueId id{};
    if (ranks.rank == 0) nccl_.check(nccl_.get_unique_id(&id), "listen for the other ranks");
    const std::string own(id.internal, ranks.rank == 0 ? sizeof id.internal : 0);
    ranks.exchange(own).front().copy(id.internal, sizeof id.internal);
    nccl_.check(nccl_.init_rank(&communicator_, as_int(ranks.count), id, as_int(ranks.rank)),
                "connect the ranks");
  }
  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;
  // Unlike ncclCommDestroy, it waits for no other rank. Whatever counts has been awaited by now.
  ~NcclCollectives() override { nccl_.abort(communicator_); }

  std::string description() const override {
    int version = 0;
    nccl_.check(nccl_.get_version(&version), "name its version");
    return fmt::format("NCCL {}.{}", version / 10000, version / 100 % 100);
  }

  void add_up(float* values, std::size_t count) override {
    follow(stream_.get(), compute_);
    nccl_.check(
        nccl_.all_reduce(values, values, count, ncclFloat32, ncclSum, communicator_, stream_.get()),
        "add up over the ranks");
  }

  void copy_from_first(float* values, std::size_t count) override {
    follow(stream_.get(), compute_);
    nccl_.check(
        nccl_.broadcast(values, values, count, ncclFloat32, 0, communicator_, stream_.get()),
        "copy to the other ranks");
  }

  void join() override { follow(compute_, stream_.get()); }

 private:
  // A wait is for the event as it is now, so one event serves them all.
  void follow(cudaStream_t later, cudaStream_t earlier) const {
    check(cudaEventRecord(reached_.get(), earlier), "mark its work for the ranks");
    check(cudaStreamWaitEvent(later, reached_.get(), 0), "order its work with the ranks'");
  }

  Nccl nccl_;
  cudaStream_t compute_;
  CudaStream stream_ = create_stream();
  CudaEvent reached_ = create_event();
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

void require_nccl() {
  static_cast<void>(Nccl());
}

std::unique_ptr<Collectives> connect_by_nccl(cudaStream_t compute, const Introduction& ranks) {
  return std::make_unique<NcclCollectives>(compute, ranks);
}

}  // namespace stoker::trainer

#else

namespace stoker::trainer {

void require_nccl() {
  throw Error(
      "the CUDA back end was built without NCCL, which ranks need. Install it, as `pip install "
      "nvidia-nccl-cu13` does, and build Stoker again.");
}

std::unique_ptr<Collectives> connect_by_nccl(cudaStream_t /*compute*/,
                                             const Introduction& /*ranks*/) {
  require_nccl();
  return nullptr;
}

}  // namespace stoker::trainer

#endif
