// What the check of a device lets pass. test_cuda_stand_in.py tries it in whole jobs.
#include "trainer/check/device_check.hpp"

#include <gmock/gmock.h>

#include <array>

#include "tests/unit/trainer/forwarding_backend.hpp"
#include "tests/unit/trainer/small_networks.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/ops/matmul.hpp"

namespace stoker::trainer {
namespace {

// Its products in bfloat16 leave out their last term.
class ShortSummingCpu final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<Task> prepare(const Step& step) override {
    Step changed = step;
    auto* product = std::get_if<MatrixProduct>(&changed.work);
    if (product != nullptr && step.arrays.front().element == Element::kBfloat16) --product->depth;
    return ForwardingBackend::prepare(changed);
  }
};

std::size_t operations_checked_on(Backend& device, Element products) {
  const Network network = network_of({24}, [=](Trace& trace, Tensor x) {
    trace.graph().enter({"the layer", products});
    return ops::matmul(x, trace.weight({"kernel", {24, 40}}));
  });
  const std::set forms{float_form(network, Purpose::kLearn, 1000)};
  return check_device(device, network, objective_of(ScoreKind::kSquaredError), forms, [] {})
      .operations;
}

TEST(DeviceCheck, GuardsACpusProductsInBfloat16AndNoOthers) {
  const auto sound = open_cpu_backend();
  EXPECT_EQ(operations_checked_on(*sound, Element::kBfloat16), 2U);
  ShortSummingCpu unsound(*sound);
  EXPECT_EQ(operations_checked_on(unsound, Element::kFloat32), 0U);
  EXPECT_THAT([&] { operations_checked_on(unsound, Element::kBfloat16); },
              testing::ThrowsMessage<UnsoundDevice>(testing::HasSubstr(
                  "the matrix product of the layer, in batches of 1,000, is wrong on cpu")));
}

// Whether a device may give those results for the kernel, which has one array of each.
bool passes(MapKernel kernel, std::array<float, 3> inputs, std::array<float, 3> results) {
  kernel.extents = {3};
  const bool folds = kernel.outputs.front().fold != Fold::kNone;
  kernel.is_folded = {folds};
  kernel.operands = {{Element::kFloat32, {1}}, {Element::kFloat32, {folds ? 0 : 1}}};
  const Step step{kernel, {{0, 0, Element::kFloat32, 3}, {1, 0, Element::kFloat32, 3}}, 1};
  const auto cpu = open_reference_backend();
  const std::array<void*, 2> arrays{inputs.data(), results.data()};
  return !try_kernel(*cpu, *cpu, step, arrays, [] {});
}

TEST(DeviceCheck, LetsRoundingTipAComparisonOnlyWhereItCan) {
  const MapKernel square_below_nine{.instructions = {{Function::kLoad},
                                                     {Function::kMultiply, {0, 0}},
                                                     {Function::kConstant, {}, false, 9},
                                                     {Function::kLess, {1, 2}}},
                                    .outputs = {{3, 1}}};
  EXPECT_TRUE(passes(square_below_nine, {2.999F, 3, 3.001F}, {1, 0, 0}));
  EXPECT_TRUE(passes(square_below_nine, {2.999F, 3, 3.001F}, {1, 1, 0}));
  EXPECT_FALSE(passes(square_below_nine, {2.999F, 3, 3.001F}, {1, 1, 1}));
  EXPECT_FALSE(passes(square_below_nine, {2.999F, 3, 3.001F}, {NAN, 0, 0}));
}

TEST(DeviceCheck, MeasuresASumThatCancelsByItsTerms) {
  const MapKernel sum{.instructions = {{Function::kLoad}}, .outputs = {{0, 1, Fold::kSum}}};
  EXPECT_TRUE(passes(sum, {1000, 1e-5F, -1000}, {1e-4F}));
  EXPECT_FALSE(passes(sum, {1000, 1e-5F, -1000}, {1}));
  EXPECT_FALSE(passes(sum, {0, 1e-5F, 0}, {1e-4F}));
}

}  // namespace
}  // namespace stoker::trainer
