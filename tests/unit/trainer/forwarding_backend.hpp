#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// For a test's back end that differs from a real one in a few calls.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& real) : real_(real) {}

  std::string name() const override { return real_.name(); }
  std::string description() const override { return real_.description(); }
  bool computes_on_host() const override { return real_.computes_on_host(); }
  bool has_bfloat16() const override { return real_.has_bfloat16(); }
  DeviceArray allocate(std::size_t bytes) override { return waiting().allocate(bytes); }
  void write(std::span<const std::byte> bytes, void* to) override { waiting().write(bytes, to); }
  void read(const void* from, std::span<std::byte> bytes) override { waiting().read(from, bytes); }
  std::unique_ptr<Uploader> uploader(std::span<std::byte> ring,
                                     std::span<const std::size_t> field_bytes) override {
    return waiting().uploader(ring, field_bytes);
  }
  std::unique_ptr<Mailbox> mailbox() override { return waiting().mailbox(); }
  std::unique_ptr<Collectives> connect(const Introduction& ranks) override {
    return waiting().connect(ranks);
  }
  void require_collectives() override { real_.require_collectives(); }
  std::unique_ptr<Task> prepare(const Step& step) override { return waiting().prepare(step); }
  void run(const CellKernel& kernel) override { real_.run(kernel); }
  void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) override {
    real_.multiply(product, a, b, c);
  }
  std::unique_ptr<Recording> record(const std::function<void()>& calls) override {
    return real_.record(calls);
  }

 protected:
  // The real one, for a call that may wait or allocate.
  virtual Backend& waiting() { return real_; }

 private:
  Backend& real_;
};

}  // namespace stoker::trainer
